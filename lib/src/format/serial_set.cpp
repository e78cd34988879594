#include "format/serial_set.h"

#include <algorithm>
#include <span>

namespace replaydb {

SerialSet SerialSet::between(uint64_t begin, uint64_t end) {
  SerialSet set;
  if (begin < end) set.ranges.push_back({begin, end});
  return set;
}

SerialSet SerialSet::of(std::vector<Range> ranges) {
  std::ranges::sort(ranges, {}, &Range::begin);
  SerialSet set;
  set.add(SerialSet{std::move(ranges)});
  return set;
}

uint64_t SerialSet::size() const {
  uint64_t size = 0;
  for (const Range& range : ranges) size += range.end - range.begin;
  return size;
}

bool SerialSet::is_valid() const {
  uint64_t floor = 0;
  for (const Range& range : ranges) {
    if (range.begin < floor || range.end <= range.begin) return false;
    floor = range.end;
  }
  return true;
}

bool SerialSet::contains(uint64_t serial) const {
  const auto range = std::ranges::upper_bound(ranges, serial, {}, &Range::end);
  return range != ranges.end() && range->begin <= serial;
}

SerialSet SerialSet::without(const SerialSet& other) const {
  SerialSet rest;
  for (Range range : ranges) {
    auto hole = std::ranges::upper_bound(other.ranges, range.begin, {}, &Range::end);
    for (; hole != other.ranges.end() && hole->begin < range.end; ++hole) {
      if (hole->begin > range.begin) rest.ranges.push_back({range.begin, hole->begin});
      range.begin = hole->end;
    }
    if (range.begin < range.end) rest.ranges.push_back(range);
  }
  return rest;
}

SerialSet SerialSet::within(uint64_t begin, uint64_t end) const {
  SerialSet part;
  auto range = std::ranges::upper_bound(ranges, begin, {}, &Range::end);
  for (; begin < end && range != ranges.end() && range->begin < end; ++range)
    part.ranges.push_back({std::max(range->begin, begin), std::min(range->end, end)});
  return part;
}

void SerialSet::add(const SerialSet& other) {
  if (other.empty()) return;
  // Serials are mostly added in ascending order, so only the last ranges need merging.
  const auto touched = std::ranges::lower_bound(ranges, other.ranges[0].begin, {}, &Range::end);
  std::vector<Range> all((ranges.end() - touched) + other.ranges.size());
  std::ranges::merge(std::span(touched, ranges.end()), other.ranges, all.begin(), {}, &Range::begin,
                     &Range::begin);
  ranges.erase(touched, ranges.end());
  for (const Range& range : all) {
    if (!ranges.empty() && range.begin <= ranges.back().end) {
      ranges.back().end = std::max(ranges.back().end, range.end);
    } else {
      ranges.push_back(range);
    }
  }
}

}  // namespace replaydb
