#pragma once

#include <functional>
#include <unordered_map>

#include "gather/rows.h"
#include "sampling/selector.h"

namespace replaydb {

// Which runs of consecutive steps count as windows. Plain data.
struct WindowRule {
  size_t length = 1;
  bool across_episodes = false;
  bool pad = false;
  bool operator==(const WindowRule&) const = default;

  // Whether a segment or a block has a step that comes late enough in its episode to end a window.
  [[nodiscard]] bool may_end_in(const auto& item) const { return is_late_enough(longest_time(item)); }
  [[nodiscard]] bool is_late_enough(size_t time) const {
    return time >= std::min<size_t>(length - 1, kLongTime);
  }
  [[nodiscard]] size_t longest_time(const auto& item) const {
    return across_episodes ? item.longest_stream : item.longest_episode;
  }
  [[nodiscard]] size_t time_of(const auto& step) const {
    return across_episodes ? step.time_in_stream : step.time_in_episode;
  }
};

// Lists the valid windows from the segments' directories of episode ends, for when they are too rare to find
// by trial. It remembers up to 13 MiB of what it has listed for one rule, so a later call works only on new
// segments and changed masses. It belongs to a ReadContext, so one thread uses it at a time, in the snapshot
// of `rows`.
class WindowList {
 public:
  explicit WindowList(Rows& rows) : rows_(rows) {}

  // Lists the windows, which is the slow part of total_mass() and draw(). This needs no masses, and so no
  // lock.
  void prepare(const WindowRule& rule);
  [[nodiscard]] bool is_prepared(const WindowRule& rule) const {
    return prepared_ && rule == rule_ && history_ == history();
  }

  [[nodiscard]] size_t bytes() const;  // the size of what is remembered
  void forget();

  // Returns a test that passes all starts of windows, and few other seqs. It lasts until the next call.
  std::function<bool(uint64_t seq)> start_test(const WindowRule& rule);

  double total_mass(const WindowRule& rule, const Selector& selector);
  // Draws the starts of windows by their masses. Throws EmptyError if there is no window.
  void draw(const WindowRule& rule, const Selector& selector, Random& random, std::span<int64_t> starts,
            std::span<float> masses);

 private:
  struct Run {  // a bit for each start among 64 consecutive seqs
    uint64_t first;
    uint64_t mask;
  };
  // The windows that end in one segment. They are ordered by their ends, so that the order does not depend on
  // where segments begin.
  struct Listed {
    uint64_t count = 0;
    uint64_t first_start = UINT64_MAX;
    uint64_t last_start = 0;
    std::optional<std::vector<Run>> runs;  // unless there was no room
    bool runs_ascend = true;
    double mass = 0;
    uint64_t weighed_from = 0;           // a seq
    std::optional<uint64_t> weighed_at;  // by the tree's clock
    uint64_t weighed_for = 0;            // Selector::members_identity()
    uint64_t seen_in_pass = 0;

    [[nodiscard]] bool may_have_start(uint64_t seq) const;
  };
  struct Window {
    uint64_t end;
    uint64_t start;
  };
  struct Search {  // of one segment
    const SegmentRef& segment;
    std::vector<Window> windows{};
    size_t rows_read = 0;
    const std::byte* all_rows = nullptr;  // set once so many rows were read singly that reading all pays
    ReadBuffer buffer{};
  };

  // A segment has the same windows as long as this value stays the same.
  [[nodiscard]] std::pair<uint64_t, uint64_t> history() const {
    return {rows_.snapshot().generation(), rows_.snapshot().drops_digest()};
  }
  void use_rule(const WindowRule& rule);
  // Visits the segments from `begin_seq` on in which windows may end.
  void each_candidate(uint64_t begin_seq, const std::function<void(const SegmentRef&, Listed&)>& visit);
  Listed list(const SegmentRef& segment);
  std::vector<Window> find_windows(const SegmentRef& segment);
  void walk_back(Search& search, uint32_t row, bool last_of_stream);
  RowHeader header_of(Search& search, const RowRef& place);
  double mass_of(const SegmentRef& segment, Listed& listed, const Selector& selector);
  // Visits the masses of consecutive seqs, in pieces. A seq that starts no live window has mass 0.
  void each_mass(const SegmentRef& segment, const Listed& listed, const Selector& selector,
                 const std::function<void(uint64_t first, std::span<const float>)>& visit);

  Rows& rows_;
  WindowRule rule_;
  std::pair<uint64_t, uint64_t> history_;
  bool prepared_ = false;
  std::unordered_map<uint64_t, Listed> known_;  // by salt
  size_t known_runs_ = 0;
  uint64_t passes_ = 0;
  // By a step's id: an upper bound on the live steps that lead up to the step, if they are too few for a
  // window.
  std::unordered_map<uint64_t, uint32_t> too_short_;
};

}  // namespace replaydb
