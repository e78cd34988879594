#include "write/live_segments.h"

#include "updates/changes.h"

namespace replaydb {

LiveSegments::LiveSegments(const SegmentTable& table) : table_(&table) {
  for (const BlockRef& block : table.blocks()) runs_.push_back({block.get(), nullptr});
}

size_t LiveSegments::split(size_t index) {
  const auto list = table_->open(*runs_[index].block);
  std::vector<Run> runs;
  for (const SegmentRef& segment : list->segments()) runs.push_back({nullptr, segment});
  runs_.insert(runs_.erase(runs_.begin() + static_cast<ptrdiff_t>(index)), runs.begin(), runs.end());
  return runs.size() - 1;
}

SegmentRef LiveSegments::back() {
  if (runs_.empty()) return nullptr;
  if (runs_.back().block != nullptr) split(runs_.size() - 1);
  return runs_.back().segment;
}

void LiveSegments::pop_back(Version& live) {
  live.digest ^= back()->salt;
  runs_.pop_back();
  live.segments = live.segments.within(0, runs_.empty() ? 0 : runs_.back().last_serial() + 1);
}

SerialSet LiveSegments::needed_among(const SerialSet& addresses, size_t first_run) const {
  SerialSet needed;
  for (size_t i = first_run; i < runs_.size() && !addresses.empty(); ++i) {
    for (const HeapSpan& span : runs_[i].heap()) {
      if (const SerialSet found = addresses.within(span.needs_from, span.begin); !found.empty())
        needed.add(found);
    }
  }
  return needed;
}

// The first `dead` runs have no live step. Returns for each of them whether its tiles are still needed. A
// table block with a needed tile is split into its segments, which raises `dead`.
std::vector<bool> LiveSegments::find_needed(const Root& root, size_t& dead) {
  if (dead == 0) return {};
  SerialSet of_dead;
  for (size_t i = 0; i < dead; ++i) {
    for (const HeapSpan& span : runs_[i].heap()) of_dead.add(SerialSet::between(span.begin, span.end));
  }
  SerialSet addresses = needed_among(of_dead, dead);
  for (const WriterSlot& writer : root.writers)
    addresses.add(of_dead.within(writer.heap_floor, writer.heap_end));
  const auto is_needed = [&](const HeapSpan& span) {
    return !addresses.within(span.begin, span.end).empty();
  };
  std::vector<bool> needed;
  while (needed.size() < dead) {
    const Run& run = runs_[needed.size()];
    const bool any = std::ranges::any_of(run.heap(), is_needed);
    if (any && run.block != nullptr) {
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
  while (dead < runs_.size() && (runs_[dead].end_seq() <= live.begin_seq || runs_[dead].block != nullptr)) {
    if (runs_[dead].end_seq() <= live.begin_seq) {
      ++dead;
    } else {
      split(dead);
    }
  }
  const std::vector<bool> needed = find_needed(root, dead);
  SerialSet gone;
  for (size_t i = 0; i < dead; ++i) {
    if (needed[i]) continue;
    live.digest ^= runs_[i].digest();
    const uint64_t from = i == 0 ? 0 : runs_[i - 1].last_serial() + 1;
    gone.add(SerialSet::between(from, i + 1 < runs_.size() ? runs_[i + 1].first_serial() : UINT64_MAX));
  }
  live.segments = live.segments.without(gone);
  live.changes.dropped_steps = dropped.count(live.begin_seq, live.end_seq);
}

}  // namespace replaydb
