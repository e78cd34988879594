#pragma once

#include "sampling/source.h"

// Decides how many of a batch's `n` rows each source of a mix gives. Any thread may call these functions.
namespace replaydb {

// Splits by the largest remainder method. The earlier source wins a tie. The shares must have a positive sum.
std::vector<int64_t> split_by_shares(std::span<const MixSource> sources, int64_t n);
// Splits as independent draws from all the sources' steps would. The masses must have a positive sum.
std::vector<int64_t> split_by_masses(std::span<const Masses> sources, int64_t n, Random& random);

std::vector<Masses> masses_of(std::span<const MixSource> sources, const Request& request);
// Returns the masses of one store that holds all the sources' steps.
Masses pooled(std::span<const Masses> sources);

// Splits one request as a draw from one store that holds all the sources' steps would. It borrows both
// arguments, and reads the sources' masses when it is made.
class PooledSplit {
 public:
  // Throws EmptyError if the sources have too few steps.
  PooledSplit(std::span<const MixSource> sources, const Request& request);

  [[nodiscard]] double least_mass() const { return pooled(steps_).least; }
  // Returns nothing if no source has a window.
  [[nodiscard]] std::optional<std::vector<int64_t>> draw(Random& random) const;

 private:
  [[nodiscard]] std::optional<std::vector<int64_t>> split_windows(Random& random) const;
  [[nodiscard]] uint64_t try_starts(size_t source, int64_t tries, Random& random) const;

  std::span<const MixSource> sources_;
  const Request& request_;
  Request padded_;  // draws only the ids of windows that start at any step
  std::vector<Masses> steps_;
};

}  // namespace replaydb
