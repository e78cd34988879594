#pragma once

#include <functional>
#include <optional>

#include "base/file.h"
#include "storage/records.h"

namespace replaydb {

inline constexpr uint32_t kLmdbMagic = 0xBEEFC0DE;  // follows the header of a meta page

// A value in the data file.
struct Stored {
  Key key;
  uint64_t offset = 0;
  uint64_t size = 0;
  ByteSpan in_page;  // the bytes of a small value, during the scan that found it
};

// The newest LMDB transaction, read with pread alone. LMDB's own readers would map the pages (resident
// memory), hold a slot (a stalled reader stops page reuse) and trust the tree (damage crashes). This one
// checks every bound, and instead of holding pages it notices when they may have been reused.
class Snapshot {
 public:
  explicit Snapshot(const File& data);

  [[nodiscard]] uint64_t transaction() const { return meta_.transaction; }
  [[nodiscard]] uint64_t page_bytes() const { return meta_.page_bytes; }
  // Whether a writer may have overwritten what was read so far.
  [[nodiscard]] bool outdated() const;

  // Visits values in key order until `visit` returns false; returns whether it got to the end.
  using Visitor = std::function<bool(const Stored&)>;
  bool scan(Kind kind, const SerialSet& serials, const Visitor& visit) const;
  [[nodiscard]] Bytes read(const Stored& value) const;
  [[nodiscard]] std::optional<Bytes> find(Key key) const;

  template <class T>
  T get(Key key, const char* what) const {
    const auto bytes = find(key);
    if (!bytes) fail<CorruptError>("{} is missing", what);
    return decode_record<T>(*bytes, what);
  }
  [[nodiscard]] Root root() const { return get<Root>({}, "the root record"); }
  [[nodiscard]] std::vector<StreamTail> tails(const TailsRef& ref) const {
    return get<std::vector<StreamTail>>({Kind::tails, ref.serial}, "the record of open episodes");
  }
  [[nodiscard]] Bytes state(uint64_t serial) const {
    return get<Bytes>({Kind::state, serial}, "a checkpoint's state");
  }
  [[nodiscard]] std::vector<CheckpointRecord> checkpoints(const Root& root) const;

  // Throws CorruptError if LMDB could not safely write to this file. It visits every tree page.
  void check_trees() const;
  // LMDB frees as many pages as a large value's header says, so one with a damaged header must stay.
  [[nodiscard]] bool erasable(const Stored& value) const;
  // Runs check_trees() only if the file looks truncated.
  void check_size() const;

 private:
  struct Meta {
    uint64_t transaction = 0;
    uint64_t page_bytes = 0;
    uint64_t free_root = 0;
    uint64_t main_root = 0;
    uint64_t last_page = 0;
  };
  struct Walk;

  static Meta read_meta(const File& data);

  const File* data_;
  Meta meta_;
};

// Repeats `read` until it has seen one whole transaction.
auto read_snapshot(const File& data, auto&& read) {
  for (;;) {
    const Snapshot snapshot(data);
    try {
      auto result = read(snapshot);
      if (!snapshot.outdated()) return result;
    } catch (const Error&) {
      if (!snapshot.outdated()) throw;
    }
  }
}

}  // namespace replaydb
