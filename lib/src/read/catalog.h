#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "read/segment.h"
#include "schema/schema.h"
#include "storage/lmdb_reader.h"

namespace replaydb {

// Branch-free, since lookups are random: the last index whose key is at most `key`, or 0.
inline size_t last_not_above(const std::vector<uint64_t>& keys, uint64_t key) {
  size_t base = 0;
  for (size_t count = keys.size(); count > 1;) {
    const size_t half = count / 2;
    base += keys[base + half] <= key ? half : 0;
    count -= half;
  }
  return base;
}

// Sorted spans of ids or addresses, and the segments that hold them.
template <class Span>
class SpanIndex {
 public:
  struct Entry {
    Span span;  // a copy, which saves a lookup a cache miss
    Segment* segment = nullptr;
  };

  void insert(uint64_t key, Entry entry) {
    const auto at = std::ranges::upper_bound(keys_, key) - keys_.begin();
    keys_.insert(keys_.begin() + at, key);
    entries_.insert(entries_.begin() + at, entry);
  }

  void keep(const auto& wanted) {
    size_t kept = 0;
    for (size_t i = 0; i < keys_.size(); ++i) {
      if (!wanted(*entries_[i].segment)) continue;
      keys_[kept] = keys_[i];
      entries_[kept++] = entries_[i];
    }
    keys_.resize(kept);
    entries_.resize(kept);
  }

  // From the only span that may hold `key`, to the last one.
  [[nodiscard]] std::span<const Entry> from(uint64_t key) const {
    return std::span(entries_).subspan(last_not_above(keys_, key));
  }

 private:
  std::vector<uint64_t> keys_;
  std::vector<Entry> entries_;
};

// Which steps a handle sees and where they are: one committed version, then the handle's own drafts.
class Catalog {
 public:
  struct Change {
    bool replaced = false;    // by clear, restore or a rebuild
    uint64_t shift_from = 0;  // other writers' steps moved this handle's uncommitted ones from here on
    uint64_t shift = 0;
  };
  struct HeapRef {
    const Segment* segment = nullptr;
    size_t offset = 0;
  };

  // With a name, it follows that checkpoint. With `salvaged` values, there may be gaps between its segments.
  Catalog(const Path& directory, const std::optional<std::string>& checkpoint,
          const ValueTable* salvaged = nullptr);

  // Catches up with the data file. Drafts that `writer_token` has committed give way to their segments.
  std::optional<Change> refresh(uint64_t writer_token = 0);

  [[nodiscard]] const Path& directory() const { return directory_; }
  [[nodiscard]] const File& file() const { return file_; }
  [[nodiscard]] const ValueTable* salvaged() const { return salvaged_; }
  // Of the file as it is now, which may be ahead of the catalog.
  auto read_lmdb(auto&& read) const { return replaydb::read_lmdb(file_, read, salvaged_); }
  [[nodiscard]] const Root& root() const { return root_; }
  [[nodiscard]] const Version& version() const { return checkpoint_ ? checkpoint_->version : root_.live; }
  [[nodiscard]] const std::optional<CheckpointRecord>& checkpoint() const { return checkpoint_; }
  [[nodiscard]] std::optional<uint64_t> capacity() const {
    return checkpoint_ ? checkpoint_->capacity : root_.capacity;
  }
  [[nodiscard]] const std::shared_ptr<const Schema>& schema() const { return schema_; }
  [[nodiscard]] const std::vector<std::unique_ptr<Segment>>& segments() const { return segments_; }
  [[nodiscard]] std::vector<const SegmentEntry*> entries() const {
    std::vector<const SegmentEntry*> all;
    all.reserve(segments_.size());
    for (const auto& segment : segments_) all.push_back(segment.get());
    return all;
  }
  [[nodiscard]] uint64_t stored_bytes() const { return stored_bytes_; }
  [[nodiscard]] uint64_t memory_bytes() const { return memory_bytes_; }

  [[nodiscard]] uint64_t end_seq() const {
    return drafts.empty() ? version().end_seq : drafts.back()->end_seq();
  }
  [[nodiscard]] uint64_t begin_seq() const {
    return std::max(version().begin_seq, end_seq() - std::min(end_seq(), capacity().value_or(UINT64_MAX)));
  }
  [[nodiscard]] uint64_t size() const { return end_seq() - begin_seq(); }

  // `seq` lies from the committed head to the tail.
  [[nodiscard]] RowRef place(uint64_t seq) const {
    const Segment* segment = seq >= version().end_seq ? draft_at(seq) : segments_[index_at(seq)].get();
    return {segment, static_cast<uint32_t>(seq - segment->first_seq)};
  }
  [[nodiscard]] size_t index_at(uint64_t seq) const { return last_not_above(first_seqs_, seq); }
  [[nodiscard]] const Segment* by_serial(uint64_t serial) const;
  [[nodiscard]] SpanIndex<IdSpan>::Entry span_of(uint64_t id) const {  // no segment if it is not stored
    const auto entries = ids_.from(id);
    return !entries.empty() && entries[0].span.holds(id) ? entries[0] : draft_span_of(id);
  }
  [[nodiscard]] HeapRef heap_ref(uint64_t address, size_t size) const;  // no segment if it is not stored

  // Committed segments, then drafts.
  void each_segment(const auto& visit) const {
    for (const auto& segment : segments_) visit(*segment);
    for (const auto& draft : drafts) visit(*draft);
  }

  std::deque<std::unique_ptr<Draft>> drafts;

 private:
  struct Update;

  [[nodiscard]] Update load(const File& file, bool from_scratch) const;
  bool load_some(const LmdbReader& reader, Update& update) const;
  void load_checkpoint(const LmdbReader& reader, Update& update) const;
  [[nodiscard]] bool adds_up(const Update& update) const;
  void apply(Update update);
  void insert(std::unique_ptr<Segment> segment);
  [[nodiscard]] SpanIndex<IdSpan>::Entry draft_span_of(uint64_t id) const;
  [[nodiscard]] const Segment* draft_at(uint64_t seq) const;

  Path directory_;
  std::optional<std::string> checkpoint_name_;
  const ValueTable* salvaged_;
  bool segments_may_move_ = false;
  File file_;
  uint64_t transaction_ = 0;
  Root root_;
  std::optional<CheckpointRecord> checkpoint_;
  std::shared_ptr<const Schema> schema_;
  std::vector<std::unique_ptr<Segment>> segments_;  // by serial, which is also by seq
  std::vector<uint64_t> first_seqs_;
  SpanIndex<IdSpan> ids_;
  SpanIndex<HeapSpan> addresses_;
  uint64_t stored_bytes_ = 0;
  uint64_t memory_bytes_ = 0;
};

// The part of a segment's `amount` that falls to its live steps.
inline uint64_t live_share(const Catalog& catalog, const Segment& segment, uint64_t amount) {
  if (segment.first_seq >= catalog.begin_seq()) return amount;
  return segment.end_seq() <= catalog.begin_seq()
             ? 0
             : amount * (segment.end_seq() - catalog.begin_seq()) / segment.rows;
}

[[noreturn]] void fail_no_checkpoint(const Path& directory, const std::optional<std::string>& name,
                                     const std::vector<CheckpointRecord>& existing);

}  // namespace replaydb
