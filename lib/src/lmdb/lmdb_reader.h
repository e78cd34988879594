#pragma once

#include <map>
#include <optional>

#include "format/segment_format.h"
#include "lmdb/lmdb_tree.h"

namespace replaydb {

// Says where a repair has found a value in a damaged file. A ValueTable of these stands in for LMDB's tree.
struct FoundValue {
  uint64_t offset = 0;
  uint64_t size = 0;
  Bytes mended{};  // the value's bytes, if they differ from those in the file
};
using ValueTable = std::map<RecordKey, FoundValue>;

// The newest LMDB transaction, read with pread alone, by any thread. LMDB's own readers would map the pages
// (resident memory), hold a slot (a stalled reader stops page reuse) and trust the tree (damage crashes).
// Instead of holding pages, this one notices when they may have been reused.
class LmdbReader {
 public:
  explicit LmdbReader(const File& data, const ValueTable* salvaged = nullptr);

  [[nodiscard]] const File& file() const { return *data_; }
  [[nodiscard]] const lmdb::Metas& metas() const { return metas_; }
  [[nodiscard]] uint64_t transaction() const { return metas_.newest.transaction; }
  // Returns whether a writer may have overwritten what was read so far.
  [[nodiscard]] bool outdated() const;
  // Returns a reader of the transaction before this one. A writer may overwrite that transaction's pages as
  // soon as it has committed again.
  [[nodiscard]] LmdbReader previous() const;

  // These visit in key order until `visit` returns false, and return whether they got to the end.
  bool scan(Kind kind, const SerialSet& serials, const ValueVisitor& visit) const;
  bool scan_segments(const SerialSet& serials,
                     const std::function<bool(SegmentEntry, const LmdbValue& bytes)>& visit,
                     Kind kind = Kind::segment) const;
  [[nodiscard]] Bytes read(const LmdbValue& value) const { return value.read(*data_); }
  [[nodiscard]] std::optional<LmdbValue> locate(RecordKey key) const;  // does not read the value
  [[nodiscard]] std::optional<Bytes> find(RecordKey key) const;

  [[nodiscard]] Root root() const;  // throws FormatError if this release cannot read the store
  // Visits the stream states one at a time, since they are larger in RAM than in the record.
  void each_stream(const StreamsRef& ref, const std::function<void(StreamState&)>& visit) const;
  [[nodiscard]] Bytes state(uint64_t serial) const {
    return get<Bytes>({Kind::state, serial}, "a checkpoint's state");
  }
  [[nodiscard]] CheckpointRecord checkpoint(uint64_t serial) const;
  [[nodiscard]] std::vector<CheckpointRecord> checkpoints(const Root& root) const;
  [[nodiscard]] std::string metadata(uint64_t serial) const;  // an empty object for serial zero
  // Returns the serials of all values that the root and its checkpoints hold.
  [[nodiscard]] SerialsByKind all_holdings(const Root& root) const;

  // LMDB frees as many pages as a large value's header says, so a value with a damaged header must not be
  // erased.
  [[nodiscard]] bool erasable(const LmdbValue& value) const;

 private:
  template <class T>
  T get(RecordKey key, const char* what) const {
    return decode_record<T>(required(key, what), what);
  }
  [[nodiscard]] Bytes required(RecordKey key, const char* what) const;

  const File* data_;
  const ValueTable* salvaged_;
  lmdb::Metas metas_;
};

// Pairs each segment's entry (part 0) with the segment's bytes (part 1), as one thread's scan meets them.
class EntryScan {
 public:
  explicit EntryScan(const LmdbReader& reader) : reader_(reader) {}
  // Returns the segment's entry if `value` is the segment's bytes, and nothing if `value` is the entry
  // itself.
  std::optional<SegmentEntry> take(const LmdbValue& value);

 private:
  const LmdbReader& reader_;
  std::optional<SegmentEntry> entry_;
};

// Returns nothing if a writer may have overwritten what `read` saw.
auto try_read_lmdb(const File& data, auto&& read, const ValueTable* salvaged = nullptr) {
  using Result = std::optional<decltype(read(std::declval<const LmdbReader&>()))>;
  // A remote file system's cache can hide a writer's commit, so apparent damage is read again without the
  // cache.
  for (int remote_tries = 8;; --remote_tries) {
    std::optional<LmdbReader> reader;
    try {
      Result result(read(std::as_const(reader.emplace(data, salvaged))));
      return reader->outdated() ? Result() : std::move(result);
    } catch (const CorruptError&) {
      if (reader && reader->outdated()) return Result();
      if (remote_tries == 0 || !data.drop_remote_cache()) throw;
    } catch (const Error&) {
      if (reader && reader->outdated()) return Result();
      throw;
    }
  }
}

// Repeats `read` until no writer can have overwritten the transaction that `read` saw.
auto read_lmdb(const File& data, auto&& read, const ValueTable* salvaged = nullptr) {
  for (;;) {
    if (auto result = try_read_lmdb(data, read, salvaged)) return std::move(*result);
  }
}

}  // namespace replaydb
