#pragma once

#include <functional>
#include <unordered_map>

#include "read/rows.h"
#include "sampling/selector.h"

namespace replaydb {

struct WindowRule {
  size_t length = 1;
  bool across_episodes = false;
  bool pad = false;
  bool operator==(const WindowRule&) const = default;
};

// Draws runs of consecutive steps. It tries random starts while those mostly work; when valid windows are
// rare, it lists them from the segments' directories of episode ends. Both give the same distribution, and
// neither depends on where segments happen to begin. One per thread, in the view that `rows` uses.
class Windows {
 public:
  explicit Windows(Rows& rows) : rows_(rows) {}

  // `seqs` is [n, length], with kPadding past a window's end; `masses` is [n].
  void draw(const WindowRule& rule, const Selector& selector, Random& random, std::span<int64_t> seqs,
            std::span<float> masses);
  // The same result from the first starts that the selector gives. Returns false if they are too few.
  bool draw_among(const WindowRule& rule, std::span<const int64_t> starts,
                  std::span<const float> start_masses, std::span<int64_t> seqs, std::span<float> masses);
  double total_mass(const WindowRule& rule, const Selector& selector);

 private:
  // Of the windows that end in one segment.
  struct Starts {
    uint64_t count = 0;
    uint64_t first = UINT64_MAX;
    std::vector<uint64_t> seqs;  // unless there was no room
  };

  bool walk(const WindowRule& rule, uint64_t start, std::span<int64_t> seqs);
  // `draw_start` sets the mass of its nth start. Returns how many windows it found.
  size_t try_starts(const WindowRule& rule, size_t most_tries,
                    const std::function<int64_t(size_t nth, float& mass)>& draw_start,
                    std::span<int64_t> seqs, std::span<float> masses);
  void draw_listed(const WindowRule& rule, const Selector& selector, Random& random, std::span<int64_t> seqs,
                   std::span<float> masses);
  void use_rule(const WindowRule& rule);
  void each_candidate(const std::function<void(const SegmentRef&)>& visit) const;
  [[nodiscard]] bool may_end_windows(uint64_t end_seq, const auto& item) const;
  void each_start(const SegmentRef& segment, const std::function<void(uint64_t)>& visit);
  std::vector<uint64_t> find_starts(const SegmentRef& segment);
  void walk_back(const RowRef& last, std::vector<uint64_t>& starts);

  Rows& rows_;
  WindowRule rule_;
  std::unordered_map<uint64_t, Starts> known_;  // by salt
  uint64_t epoch_ = 0;
  size_t known_seqs_ = 0;
};

}  // namespace replaydb
