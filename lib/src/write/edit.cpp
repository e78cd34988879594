#include "write/edit.h"

#include "storage/audit.h"

namespace replaydb {
namespace {

// LMDB reads a deleted value's first page and lists all its pages, so deleting much would hold a commit up.
constexpr size_t kLargeErasures = 6;
constexpr size_t kErasures = 256;
constexpr size_t kLargeValueBytes = 64 * kKiB;

}  // namespace

const Holdings& Pins::of(const LmdbReader& reader, const SerialSet& checkpoints,
                         const CheckpointRecord* added) {
  Bytes wanted = encode_record(checkpoints);
  if (wanted == known_ && added == nullptr) return held_;
  known_.clear();
  held_ = added != nullptr ? added->holdings() : Holdings{};
  Root stored;
  stored.checkpoints = added != nullptr ? checkpoints.without(SerialSet::only(added->serial)) : checkpoints;
  for (const CheckpointRecord& record : reader.checkpoints(stored)) held_.add(record.holdings());
  if (added == nullptr) known_ = std::move(wanted);
  return held_;
}

Edit::Edit(const File& data, Root previous, Pins& pins)
    : root(previous), data_(data), previous_(std::move(previous)), pins_(pins) {
  // LMDB would quietly make a new file in place of one that is gone.
  const Path path = data.current_path();
  if (data.size() > 0) {
    reader_.emplace(data);
    check_size(*reader_);
  }
  root.untouched_copy = false;
  transaction_.emplace(path);
}

void Edit::put(RecordKey key, std::span<const ByteSpan> pieces) {
  transaction_->put(key, pieces);
  if (key.part == 0) added_[key.kind].add(key.serial);
  large_puts_ += total_size(pieces) >= kLargeValueBytes ? 1 : 0;
}

void Edit::erase(RecordKey key) {
  const auto value = reader_->locate(key);
  if (!value || !reader_->erasable(*value)) fail<CorruptError>("{} is damaged", quote(data_.path().native()));
  transaction_->erase(key);
}

void Edit::put_schema(ByteSpan sealed) {
  root.schema_serial = new_serial();
  put({Kind::schema, root.schema_serial}, sealed);
}

void Edit::put_state(CheckpointRecord& owner, const Bytes& chunk) {
  spill();
  const uint64_t serial = new_serial();
  put({Kind::state, serial}, encode_record(chunk));
  owner.state.add(serial);
}

void Edit::put_checkpoint(CheckpointRecord& record) {
  record.serial = new_serial();
  put({Kind::checkpoint, record.serial}, encode_record(record));
  root.checkpoints.add(record.serial);
  checkpoint_ = record;
}

void Edit::append_log(const LogRecord& record) {
  const Bytes bytes = encode_record(record);
  const uint64_t serial = new_serial();
  put({Kind::log, serial}, bytes);
  root.live.log.add(serial);
  root.live.log_bytes += log_cost(bytes.size());
}

void Edit::spill(uint64_t at_bytes) {
  if (transaction_->bytes() < at_bytes) return;
  previous_.next_serial = std::max(previous_.next_serial, root.next_serial);
  previous_.has_garbage = true;
  transaction_->put({}, encode_record(previous_));
  transaction_->commit();
  transaction_.emplace(data_.current_path());
  reader_.emplace(data_);
  added_ = {};
  large_puts_ = 0;
}

void Edit::commit() {
  if (reader_) {
    Holdings held = root.holdings();
    held.add(pins_.of(*reader_, root.checkpoints, checkpoint_ ? &*checkpoint_ : nullptr));
    for (SerialSet& set : held.sets) set.add(being_copied);
    std::vector<RecordKey> erased;
    const bool searched_all =
        previous_.has_garbage || encode_record(root.checkpoints) != encode_record(previous_.checkpoints);
    previous_.has_garbage = searched_all;
    root.has_garbage = !collect(held, erased) || !being_copied.empty();
    for (const RecordKey key : erased) transaction_->erase(key);
    for (const auto& [kind, set] :
         {std::pair(Kind::segment, &root.live.segments), std::pair(Kind::log, &root.live.log)}) {
      if (searched_all || set->ranges.size() <= 16) join_ranges(kind, *set, erased);
    }
  }
  for (const Kind kind : kValueKinds)
    root.has_garbage |= !added_[kind].without(root.holdings()[kind]).empty();
  // Each commit takes a serial, which tells its root from the earlier ones that free pages still hold.
  root.next_serial = std::max(root.next_serial, previous_.next_serial) + 1;
  transaction_->put({}, encode_record(root));
  transaction_->commit();
  transaction_.reset();
}

// Returns whether it found all the garbage.
bool Edit::collect(const Holdings& held, std::vector<RecordKey>& erased) {
  const Holdings before = previous_.holdings();
  size_t large = 0;
  for (const Kind kind : kValueKinds) {
    const SerialSet candidates =
        (previous_.has_garbage ? SerialSet::everything() : before[kind]).without(held[kind]);
    const bool whole = reader_->scan(kind, candidates, [&](const Stored& value) {
      if (value.key.part == 0 && (large >= kLargeErasures + large_puts_ || erased.size() >= kErasures))
        return false;
      if (reader_->erasable(value)) erased.push_back(value.key);
      large += value.size >= kLargeValueBytes ? 1 : 0;
      return true;
    });
    if (!whole) return false;
  }
  return true;
}

// Closes the gaps that hold no value, so that the set stays a few ranges long.
void Edit::join_ranges(Kind kind, SerialSet& set, const std::vector<RecordKey>& erased) const {
  SerialSet gaps;
  for (size_t i = 1; i < set.ranges.size(); ++i) {
    const SerialSet gap = SerialSet::between(set.ranges[i - 1].end, set.ranges[i].begin);
    const bool empty = reader_->scan(
        kind, gap, [&](const Stored& value) { return std::ranges::binary_search(erased, value.key); });
    if (empty && added_[kind].without(added_[kind].without(gap)).empty()) gaps.add(gap);
  }
  set.add(gaps);
}

}  // namespace replaydb
