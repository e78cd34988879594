#pragma once

#include <cstdint>
#include <vector>

namespace replaydb {

// A set of serials or addresses, as sorted disjoint ranges. A range may include numbers that name nothing,
// which keeps the ranges few. Plain data with no lock.
struct SerialSet {
  struct Range {
    uint64_t begin = 0;
    uint64_t end = 0;
    void fields(auto& io) { io(begin, end); }
    bool operator==(const Range&) const = default;
  };

  std::vector<Range> ranges;

  void fields(auto& io) { io(ranges); }
  bool operator==(const SerialSet&) const = default;
  static SerialSet between(uint64_t begin, uint64_t end);
  static SerialSet of(std::vector<Range> ranges);  // the ranges may be in any order, but none may be empty
  static SerialSet only(uint64_t serial) { return between(serial, serial + 1); }
  static SerialSet everything() { return between(0, UINT64_MAX); }

  [[nodiscard]] bool is_valid() const;
  [[nodiscard]] bool empty() const { return ranges.empty(); }
  [[nodiscard]] uint64_t size() const;
  [[nodiscard]] bool contains(uint64_t serial) const;
  [[nodiscard]] SerialSet without(const SerialSet& other) const;
  [[nodiscard]] SerialSet from(uint64_t serial) const { return without(between(0, serial)); }
  [[nodiscard]] SerialSet within(uint64_t begin, uint64_t end) const;
  void add(uint64_t serial) { add(only(serial)); }
  void add(const SerialSet& other);
  void remove(uint64_t serial) { *this = without(only(serial)); }

  // Visits every number of every range, so it suits only a set in which every number names something.
  void each(const auto& visit) const {
    for (const Range& range : ranges) {
      for (uint64_t serial = range.begin; serial < range.end; ++serial) visit(serial);
    }
  }
};

}  // namespace replaydb
