#include "lmdb/garbage_collector.h"

namespace replaydb {
namespace {

// LMDB reads a deleted value's first page and lists all its pages, so deleting much would hold a commit up.
constexpr size_t kLargeErasures = 6;
constexpr size_t kErasures = 256;
// A set's older gaps contain the values of checkpoints, and can close only when those checkpoints are
// dropped.
constexpr size_t kNewestGaps = 16;

// Returns whether it found all the garbage among the candidates.
bool find_garbage(const LmdbReader& reader, const SerialsByKind* candidates, const SerialsByKind& held,
                  const GarbageCollector::Commit& commit, std::vector<RecordKey>& erased) {
  size_t large = 0;
  const auto take = [&](const LmdbValue& value) {
    const bool enough = large >= kLargeErasures + commit.large_puts + commit.released ||
                        erased.size() >= kErasures + 2 * commit.released;
    if (value.key.part == 0 && enough) return false;
    if (reader.erasable(value)) erased.push_back(value.key);
    large += value.size >= kLargeValueBytes ? 1 : 0;
    return true;
  };
  return std::ranges::all_of(kValueKinds, [&](Kind kind) {
    const SerialSet serials = candidates != nullptr ? (*candidates)[kind] : SerialSet::everything();
    return reader.scan(kind, serials.without(held[kind]), take);
  });
}

// Closes gaps between the ranges of `set`, so that the set stays a few ranges long. A gap closes if it has no
// value once `erased` is gone. Only the newest `gaps` gaps, and those that lose a value now, are examined.
void join_ranges(const LmdbReader& reader, Kind kind, SerialSet& set, size_t gaps, const SerialSet& added,
                 const std::vector<RecordKey>& erased) {
  SerialSet empty;
  const auto is_erased = [&](const LmdbValue& value) {
    return std::ranges::binary_search(erased, value.key);
  };
  for (size_t i = 1; i < set.ranges.size(); ++i) {
    const uint64_t begin = set.ranges[i - 1].end;
    const uint64_t end = set.ranges[i].begin;
    const auto loss = std::ranges::lower_bound(erased, RecordKey{kind, begin});
    if (set.ranges.size() - i > gaps && (loss == erased.end() || *loss >= RecordKey{kind, end})) continue;
    const SerialSet gap = SerialSet::between(begin, end);
    if (added.within(begin, end).empty() && reader.scan(kind, gap, is_erased)) empty.add(gap);
  }
  set.add(empty);
}

}  // namespace

const std::vector<GarbageCollector::CheckpointName>& GarbageCollector::checkpoints(const LmdbReader& reader,
                                                                                   const SerialSet& serials) {
  if (serials == known_serials_) return names_;
  const uint64_t known_end = known_serials_.empty() ? 0 : known_serials_.ranges.back().end;
  if (serials.within(0, known_end) != known_serials_) *this = {};
  serials.without(known_serials_).each([&](uint64_t serial) {
    const CheckpointRecord record = reader.checkpoint(serial);
    held_.add(record.holdings());
    names_.push_back({serial, record.name, record.named});
    known_serials_.add(serial);
  });
  return names_;
}

std::vector<RecordKey> GarbageCollector::collect(const LmdbReader& reader, const Commit& commit, Root& root) {
  // The new checkpoint is not cached: the commit may yet fail, and another commit take the same serial.
  const CheckpointRecord* added = commit.new_checkpoint;
  checkpoints(reader,
              added != nullptr ? root.checkpoints.without(SerialSet::only(added->serial)) : root.checkpoints);
  SerialsByKind held = root.holdings();
  held.add(held_);
  if (added != nullptr) held.add(added->holdings());
  for (SerialSet& set : held.sets) set.add(commit.pinned);
  const bool search_all =
      commit.previous.has_garbage || !commit.previous.checkpoints.without(root.checkpoints).empty();
  const SerialsByKind before = commit.previous.holdings();
  std::vector<RecordKey> erased;
  const bool found_all = find_garbage(reader, search_all ? nullptr : &before, held, commit, erased);
  root.has_garbage = !found_all || !commit.pinned.empty();
  const size_t gaps = search_all ? SIZE_MAX : kNewestGaps;
  join_ranges(reader, Kind::segment, root.live.segments, gaps, commit.added[Kind::segment], erased);
  join_ranges(reader, Kind::log, root.live.log, gaps, commit.added[Kind::log], erased);
  for (const Kind kind : kChangeKinds)
    join_ranges(reader, kind, root.live.changes[kind].serials, kNewestGaps, commit.added[kind], erased);
  return erased;
}

}  // namespace replaydb
