#pragma once

#include <atomic>
#include <memory>

#include "base/bytes.h"
#include "base/file.h"
#include "platform/sigbus_guard.h"

namespace boost::interprocess {
class mapped_region;
}

namespace replaydb {

// Owns a read-only mapping of a range of a file. Its pages are the page cache's own, so all processes share
// them, and the kernel can take them back. Another process may change the bytes at any moment, so a reader
// copies them, checks the copy, and only then uses it. Thread-safe.
class Mapping {
 public:
  // Returns null if the range cannot be mapped, as on some FUSE file systems or at a limit on mappings.
  static std::unique_ptr<const Mapping> try_map(const File& file, uint64_t offset, size_t size);
  // The most memory that a mapping of this range makes resident.
  static uint64_t memory_bytes(uint64_t offset, size_t size);
  ~Mapping();

  // These bytes are good only for a guess or a prefetch.
  [[nodiscard]] const std::byte* data() const { return data_; }
  // Returns false if the mapping no longer shows the file. Reading the file then tells why.
  [[nodiscard]] bool copy(size_t offset, std::span<std::byte> out) const {
    copy_field(out.data(), data_ + offset, out.size());
    return !guard_.has_faulted();
  }
  // Makes a range resident, and waits for the disk if it must. Returns false as copy() does.
  [[nodiscard]] bool populate(size_t offset, size_t size) const;

 private:
  using MappedRegion = boost::interprocess::mapped_region;
  explicit Mapping(std::unique_ptr<MappedRegion> region);

  const std::unique_ptr<MappedRegion> region_;
  const std::byte* const data_;
  const platform::SigbusGuard guard_;
};

}  // namespace replaydb
