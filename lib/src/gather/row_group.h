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

  RowGroup(Rows& rows, Steps steps, size_t begin, size_t end, Places places = Places::all) : rows_(rows) {
    Fetcher& fetcher = rows.fetcher();
    fetcher.drop_fetched();
    located_.reserve(end - begin);
    // The loops are short, so that the CPU overlaps the pointer chasing of many steps.
    const bool skips_known = places == Places::of_unknown_rows && !steps.rows.empty();
    for (size_t i = begin; i < end; ++i)
      located_.emplace_back(rows, skips_known && steps.rows[i] != nullptr ? kPadding : steps.seqs[i]);
    for (size_t i = begin; Located & step : located_) {
      step.row = steps.rows.empty() ? nullptr : steps.rows[i++];
      step.checked = step.row != nullptr || !step.place;
      if (!step.checked && (step.row = fetcher.peek_to_plan(Rows::piece(step.place))) == nullptr)
        fetcher.want(Rows::piece(step.place));
    }
    fetcher.fetch();
    // Each row is on a page of its own. In a loop this tight, the CPU looks up several pages at a time.
    for (const Located& step : located_) {
      if (step.row != nullptr) __builtin_prefetch(step.row);
    }
  }

  static constexpr size_t kMaxSteps = 256;
  static size_t most_steps(size_t row_bytes) {
    return std::clamp<size_t>(Fetcher::kPlanBytes / row_bytes, 1, kMaxSteps);
  }

  [[nodiscard]] const RowRef& place(size_t index) const { return located_[index].place; }
  // Returns the checked row, or null for padding. Call it for each index in order. A row lasts until the next
  // call.
  [[gnu::always_inline]] const std::byte* row(size_t index) {
    // Fetching a few rows ahead hides the memory's latency; asking for all at once overflows the CPU's queue.
    constexpr size_t kRowsAhead = 16;
    const size_t end = std::min(index + kRowsAhead + 1, located_.size());
    for (size_t i = index == 0 ? 0 : index + kRowsAhead; i < end; ++i) {
      if (located_[i].row != nullptr) prefetch({located_[i].row, row_bytes_});
    }
    const Located& step = located_[index];
    if (step.checked) return step.row;
    return step.row != nullptr ? rows_.fetch_peeked(step.place, step.row) : rows_.fetch(step.place);
  }

 private:
  struct Located {
    Located(Rows& rows, int64_t seq) : place(seq == kPadding ? RowRef{} : rows.at(seq)) {}
    RowRef place;
    const std::byte* row = nullptr;  // null unless the row is known or cached; only prefetched if not checked
    bool checked = false;
  };

  Rows& rows_;
  const size_t row_bytes_ = rows_.snapshot().schema()->row_bytes;
  std::vector<Located> located_;
};

}  // namespace replaydb
