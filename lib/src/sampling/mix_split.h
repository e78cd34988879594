#pragma once

#include "sampling/source.h"

// Decides how many of a batch's `n` rows each source of a mix gives. Any thread may call these functions.
namespace replaydb {

// Splits by the largest remainder method. The earlier source wins a tie. The shares must have a positive sum.
std::vector<int64_t> split_by_shares(std::span<const MixSource> sources, int64_t n);
// Splits as independent draws from all the sources' steps would. The masses must have a positive sum.
std::vector<int64_t> split_by_masses(std::span<const Masses> sources, int64_t n, Random& random);
// Splits as a uniform draw without replacement would. The sources must have `n` steps between them.
std::vector<int64_t> split_distinct(std::span<const Masses> sources, int64_t n, Random& random);

// Returns the masses of one store that holds all the sources' steps.
Masses pooled(std::span<const Masses> sources);

}  // namespace replaydb
