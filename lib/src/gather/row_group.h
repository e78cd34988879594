#pragma once

#include "gather/rows.h"

namespace replaydb {

inline constexpr int64_t kPadding = -1;  // in place of a seq

struct Steps {
  std::span<const int64_t> seqs;
  // Empty, or for each seq its checked row, or null if that is unknown.
  std::span<const std::byte* const> rows{};
};

// The rows of a slice of steps, planned and fetched together. They last until the Fetcher's next plan. For
// one thread.
class RowGroup {
 public:
  enum class Places { all, of_unknown_rows };
  using Run = std::span<const std::byte* const>;  // checked rows, with null for padding

  RowGroup(Rows& rows, Steps steps, size_t begin, size_t end, Places places = Places::all);

  static constexpr size_t kMaxSteps = 256;
  static size_t most_steps(size_t row_bytes) {
    return std::clamp<size_t>(Fetcher::kPlanBytes / row_bytes, 1, kMaxSteps);
  }

  [[nodiscard]] const RowRef& place(size_t index) const { return places_[index]; }
  // Calls `visit(first, run)` for a few rows at a time, in order. A run lasts until `visit` returns.
  void each_run(const auto& visit) {
    for (size_t first = 0; first < places_.size(); first += run_length_) visit(first, check_run(first));
  }

 private:
  // The constructor lets a place be made where it stays, which is quicker than moving it there.
  struct Place : RowRef {
    Place(Rows& rows, int64_t seq) : RowRef(seq == kPadding ? RowRef{} : rows.at(seq)) {}
  };

  Run check_run(size_t first);

  Rows& rows_;
  const size_t row_bytes_ = rows_.snapshot().schema()->row_bytes;
  const size_t run_length_ = Rows::run_length(row_bytes_);
  std::vector<Place> places_;
  // Until its run is checked, a row is null unless it is known or in RAM.
  std::array<const std::byte*, kMaxSteps> bytes_;
  std::array<bool, kMaxSteps> is_checked_;
};

}  // namespace replaydb
