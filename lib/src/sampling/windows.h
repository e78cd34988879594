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
// neither depends on where segments happen to begin.
class Windows {
 public:
  explicit Windows(Rows& rows) : rows_(rows) {}

  // `seqs` is [n, length], with kPadding past a window's end; `masses` is [n].
  void draw(const WindowRule& rule, const Selector& selector, Random& random, std::span<int64_t> seqs,
            std::span<float> masses);
  double total_mass(const WindowRule& rule, const Selector& selector);

 private:
  // Of the windows that end in one segment.
  struct Starts {
    uint64_t count = 0;
    uint64_t first = UINT64_MAX;
    std::vector<uint64_t> seqs;  // unless there was no room
  };

  bool walk(const WindowRule& rule, uint64_t start, std::span<int64_t> seqs);
  void draw_listed(const WindowRule& rule, const Selector& selector, Random& random, std::span<int64_t> seqs,
                   std::span<float> masses);
  void use_rule(const WindowRule& rule);
  void each_start(const Segment& segment, const std::function<void(uint64_t)>& visit);
  std::vector<uint64_t> find_starts(const Segment& segment);
  void walk_back(RowRef last, std::vector<uint64_t>& starts);

  Rows& rows_;
  WindowRule rule_;
  std::unordered_map<uint64_t, Starts> known_;  // by salt
  uint64_t epoch_ = 0;
  size_t known_seqs_ = 0;
};

}  // namespace replaydb
