#pragma once

#include "shared/mapping.h"

namespace replaydb {

// Owns a descriptor of a store's shared index, and a mapping of the file's first bytes. What lies beyond the
// mapping is read with system calls. All writes are system calls too, since writing through a mapping raises
// SIGBUS on a full copy-on-write disk. The file may be missing, and any bytes in it are valid. Thread-safe.
class IndexFile {
 public:
  IndexFile(const Path& directory, uint64_t most_mapped_bytes, bool may_create = false);

  [[nodiscard]] const File& file() const { return file_; }
  [[nodiscard]] bool writable() const { return writable_; }
  // How much of the mapping is in use.
  [[nodiscard]] uint64_t mapped_bytes() const { return readable_bytes_; }

  // Copies bytes out of the file. Returns false if they cannot be read.
  [[nodiscard]] bool read(uint64_t offset, std::span<std::byte> out) const;
  // Returns the bytes in place, or null if they are not mapped. They are good only for a guess.
  [[nodiscard]] const std::byte* peek(uint64_t offset, size_t size) const;

  // Switches to the file that has replaced the open one, if any. Returns an errno, or zero.
  int follow_replacement() const;

 private:
  File file_;
  bool writable_;
  uint64_t most_mapped_bytes_;
  std::unique_ptr<const Mapping> mapping_;
  mutable std::atomic<bool> is_mapped_ = false;  // false once the mapping no longer shows the file
  // How far the file is known to reach into the mapping. A read past the file's end would raise SIGBUS.
  mutable std::atomic<uint64_t> readable_bytes_ = 0;
};

}  // namespace replaydb
