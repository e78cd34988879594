#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "format/records.h"

namespace replaydb {

class Cache;
class Region;

// A value has fixed-size rows, and then perhaps a heap of tiles. The cache admits each section by itself.
enum class Section : uint8_t { rows, heap };

// What the Cache and the Fetcher know of a segment or an overlay: an LMDB value that never changes or moves,
// and so can be read by its offset in the file. The cache keeps a section only while a FileValue names it.
// Once a FileValue is part of a snapshot, only the Cache changes it, atomically, so any thread may read it.
struct FileValue {
  FileValue() = default;
  FileValue(Kind kind, uint64_t serial, uint64_t offset, uint32_t rows_bytes, uint32_t heap_bytes)
      : key{kind, serial, 1}, file_offset(offset), section_bytes{rows_bytes, heap_bytes} {}
  ~FileValue();
  FileValue(const FileValue&) = delete;
  FileValue& operator=(const FileValue&) = delete;

  [[nodiscard]] uint64_t section_offset(Section section) const {
    return file_offset + (section == Section::rows ? 0 : section_bytes[0]);
  }
  [[nodiscard]] uint64_t end_offset() const { return section_offset(Section::heap) + section_bytes[1]; }
  // Whether the bytes are those of a write buffer, and not in the file yet.
  [[nodiscard]] bool is_buffered() const { return buffered[0] != nullptr; }
  // Null unless the cache has admitted the section.
  [[nodiscard]] Region* region(Section section) const {
    return cached[static_cast<size_t>(section)].load(std::memory_order_acquire);
  }

  RecordKey key{Kind::segment};  // a write buffer has the serial zero
  uint64_t file_offset = 0;
  bool is_cacheable = false;  // whether this object stays in RAM beyond one lookup, so that caching pays
  // These three have an item for each Section.
  std::array<uint32_t, 2> section_bytes{};
  std::array<const std::byte*, 2> buffered{};
  mutable std::array<std::atomic<Region*>, 2> cached{};
  mutable std::shared_ptr<Cache> cache;  // set once it has admitted a section, under its mutex
};

// Thrown when bytes of a FileValue fail a check. A commit may have deleted the value and reused its pages, so
// this is damage only if the store still has the value at `file_offset`.
struct ValueCheckError : CorruptError {
  ValueCheckError(const std::string& what, const FileValue& value)
      : CorruptError(what), key(value.key), file_offset(value.file_offset) {}
  RecordKey key;
  uint64_t file_offset;
};

[[noreturn]] void fail_check(const FileValue& value, std::string_view what);

// A commit has deleted what a read needs, so the read must start again on a newer snapshot.
struct StaleSnapshot : std::exception {};

}  // namespace replaydb
