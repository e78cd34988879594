#include "shared/index_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "lmdb/directory.h"

namespace replaydb {
namespace {

// A mapping leaves the file room to grow, but takes no more address space than that, which may be limited.
uint64_t useful_bytes(const File& file) { return file ? std::max(4 * file.size(), 16 * kMiB) : 0; }

}  // namespace

IndexFile::IndexFile(const Path& directory, uint64_t most_mapped_bytes, bool may_create)
    : file_(File::try_open(may_create ? without_link(directory / kIndexFile) : directory / kIndexFile,
                           O_RDWR | (may_create ? O_CREAT : 0))),
      writable_(static_cast<bool>(file_)),
      most_mapped_bytes_(most_mapped_bytes) {
  if (!file_) file_ = File::try_open(directory / kIndexFile, O_RDONLY);
  most_mapped_bytes_ = std::min(most_mapped_bytes_, useful_bytes(file_));
  if (most_mapped_bytes_ > 0) mapping_ = Mapping::try_map(file_, 0, most_mapped_bytes_);
  is_mapped_ = mapping_ != nullptr;
}

const std::byte* IndexFile::peek(uint64_t offset, size_t size) const {
  if (!is_mapped_ || offset > readable_bytes_ || size > readable_bytes_ - offset) return nullptr;
  platform::SigbusGuard::renew_handler();
  return mapping_->data() + offset;
}

bool IndexFile::read(uint64_t offset, std::span<std::byte> out) const {
  if (peek(offset, out.size()) != nullptr) {
    if (mapping_->copy(offset, out)) return true;
    is_mapped_ = false;
  }
  if (!file_ || pread(file_.fd(), out.data(), out.size(), static_cast<off_t>(offset)) != std::ssize(out))
    return false;
  const uint64_t end = std::min(offset + out.size(), most_mapped_bytes_);
  for (uint64_t known = readable_bytes_; is_mapped_ && known < end;) {
    if (readable_bytes_.compare_exchange_weak(known, end)) break;
  }
  return true;
}

int IndexFile::follow_replacement() const {
  if (!file_ || !file_.replaced() || file_.moved_to()) return 0;
  const File named = File::try_open(file_.path(), writable_ ? O_RDWR : O_RDONLY);
  if (!named) return errno;
  // Other threads may be using the mapping and the descriptor, so the mapping stays, unused, and the
  // descriptor keeps its number.
  is_mapped_ = false;
  return platform::replace_descriptor(file_.fd(), named.fd());
}

}  // namespace replaydb
