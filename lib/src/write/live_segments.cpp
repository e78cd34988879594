#include "write/live_segments.h"

#include "read/changes.h"

namespace replaydb {

LiveSegments::LiveSegments(const SegmentTable& table) : table_(&table) {
  for (const PageRef& page : table.pages()) parts_.push_back({page.get(), nullptr});
}

size_t LiveSegments::split(size_t index) {
  const auto list = table_->open(*parts_[index].page);
  std::vector<Part> parts;
  for (const SegmentRef& segment : list->segments()) parts.push_back({nullptr, segment});
  parts_.insert(parts_.erase(parts_.begin() + static_cast<ptrdiff_t>(index)), parts.begin(), parts.end());
  return parts.size() - 1;
}

SegmentRef LiveSegments::back() {
  if (parts_.empty()) return nullptr;
  if (parts_.back().page != nullptr) split(parts_.size() - 1);
  return parts_.back().segment;
}

void LiveSegments::pop_back(Version& live) {
  live.digest ^= back()->salt;
  parts_.pop_back();
  live.segments = live.segments.within(0, parts_.empty() ? 0 : parts_.back().last_serial() + 1);
}

// Of the first `dead` parts, which are still needed. Pages that are needed in part become their segments.
std::vector<bool> LiveSegments::find_needed(const Root& root, size_t& dead) {
  if (dead == 0) return {};
  SerialSet of_dead;
  SerialSet addresses;
  for (size_t i = 0; i < dead; ++i) {
    for (const HeapSpan& span : parts_[i].heap()) of_dead.add(SerialSet::between(span.begin, span.end));
  }
  const auto need = [&](uint64_t from, uint64_t to) {
    if (const SerialSet found = of_dead.within(from, to); !found.empty()) addresses.add(found);
  };
  for (const WriterSlot& writer : root.writers) need(writer.heap_floor, writer.heap_end);
  for (size_t i = dead; i < parts_.size(); ++i) {
    for (const HeapSpan& span : parts_[i].heap()) need(span.needs_from, span.begin);
  }
  const auto is_needed = [&](const HeapSpan& span) {
    return !addresses.within(span.begin, span.end).empty();
  };
  std::vector<bool> needed;
  while (needed.size() < dead) {
    const Part& part = parts_[needed.size()];
    const bool any = std::ranges::any_of(part.heap(), is_needed);
    if (any && part.page != nullptr) {
      dead += split(needed.size());
    } else {
      needed.push_back(any);
    }
  }
  return needed;
}

uint64_t LiveSegments::evict(Root& root, const StepSet& dropped) {
  Version& live = root.live;
  live.begin_seq = first_kept(dropped, live.begin_seq, live.end_seq, root.capacity);
  uint64_t bytes = 0;
  for (const Part& part : parts_) bytes += part.disk_bytes();
  // Updates go with their steps, so they count as if they were spread evenly over those.
  const uint64_t segment_bytes = std::max<uint64_t>(bytes, 1);
  const uint64_t all_bytes = segment_bytes + live.changes.bytes();
  const auto scaled = [](uint64_t amount, uint64_t by, uint64_t over) {
    return static_cast<uint64_t>(static_cast<__uint128_t>(amount) * by / over);
  };
  const uint64_t limit = scaled(root.max_disk.value_or(UINT64_MAX), segment_bytes, all_bytes);
  size_t dead = 0;
  std::vector<bool> needed;
  uint64_t needed_bytes = 0;
  for (;;) {
    for (; dead < parts_.size() && parts_[dead].end_seq() <= live.begin_seq; ++dead)
      bytes -= parts_[dead].disk_bytes();
    // The newest steps stay, whatever they take.
    const bool last = dead == parts_.size() || parts_[dead].end_seq() == live.end_seq;
    if (dead < parts_.size() && parts_[dead].page != nullptr &&
        (last || bytes - parts_[dead].disk_bytes() <= limit)) {
      split(dead);
      continue;
    }
    if (last || bytes <= limit) {
      needed = find_needed(root, dead);
      needed_bytes = 0;
      for (size_t i = 0; i < dead; ++i) needed_bytes += needed[i] ? parts_[i].disk_bytes() : 0;
      if (last || bytes + needed_bytes <= limit) break;
    }
    live.begin_seq = parts_[dead].end_seq();
  }
  SerialSet gone;
  for (size_t i = 0; i < dead; ++i) {
    if (needed[i]) continue;
    live.digest ^= parts_[i].digest();
    const uint64_t from = i == 0 ? 0 : parts_[i - 1].last_serial() + 1;
    gone.add(SerialSet::between(from, i + 1 < parts_.size() ? parts_[i + 1].first_serial() : UINT64_MAX));
  }
  live.segments = live.segments.without(gone);
  live.changes.dropped_steps = dropped.count(live.begin_seq, live.end_seq);
  return scaled(bytes + needed_bytes, all_bytes, segment_bytes);
}

}  // namespace replaydb
