#include "write/live_segments.h"

#include "updates/changes.h"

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

SerialSet LiveSegments::needed_among(const SerialSet& addresses, size_t first_part) const {
  SerialSet needed;
  for (size_t i = first_part; i < parts_.size() && !addresses.empty(); ++i) {
    for (const HeapSpan& span : parts_[i].heap()) {
      if (const SerialSet found = addresses.within(span.needs_from, span.begin); !found.empty())
        needed.add(found);
    }
  }
  return needed;
}

// Of the first `dead` parts, which are still needed. Pages that are needed in part become their segments.
std::vector<bool> LiveSegments::find_needed(const Root& root, size_t& dead) {
  if (dead == 0) return {};
  SerialSet of_dead;
  for (size_t i = 0; i < dead; ++i) {
    for (const HeapSpan& span : parts_[i].heap()) of_dead.add(SerialSet::between(span.begin, span.end));
  }
  SerialSet addresses = needed_among(of_dead, dead);
  for (const WriterSlot& writer : root.writers)
    addresses.add(of_dead.within(writer.heap_floor, writer.heap_end));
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

void LiveSegments::evict(Root& root, const StepSet& dropped) {
  Version& live = root.live;
  live.begin_seq = first_kept(dropped, live.begin_seq, live.end_seq, root.capacity);
  size_t dead = 0;
  while (dead < parts_.size() && (parts_[dead].end_seq() <= live.begin_seq || parts_[dead].page != nullptr)) {
    if (parts_[dead].end_seq() <= live.begin_seq) {
      ++dead;
    } else {
      split(dead);
    }
  }
  const std::vector<bool> needed = find_needed(root, dead);
  SerialSet gone;
  for (size_t i = 0; i < dead; ++i) {
    if (needed[i]) continue;
    live.digest ^= parts_[i].digest();
    const uint64_t from = i == 0 ? 0 : parts_[i - 1].last_serial() + 1;
    gone.add(SerialSet::between(from, i + 1 < parts_.size() ? parts_[i + 1].first_serial() : UINT64_MAX));
  }
  live.segments = live.segments.without(gone);
  live.changes.dropped_steps = dropped.count(live.begin_seq, live.end_seq);
}

}  // namespace replaydb
