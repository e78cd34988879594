#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "base/kernels.h"
#include "platform/platform.h"

namespace replaydb {

using Path = std::filesystem::path;

// Throws the error that fits `code`, an errno: "cannot ACTION PATH: reason; remedy".
[[noreturn]] void fail_system(int code, std::string_view action, const Path& path);

// Owns a file descriptor. Reads and writes take an offset, so threads may share a const File. A symbolic link
// is never opened for writing, since the link may lead to any of the user's files.
class File {
 public:
  using Identity = std::pair<uint64_t, uint64_t>;  // a device and an inode

  File() = default;
  File(const Path& path, int flags);
  File(File&& other) noexcept { *this = std::move(other); }
  File& operator=(File&& other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(path_, other.path_);
    return *this;
  }
  ~File();

  // Returns a closed File if the open fails.
  static File try_open(const Path& path, int flags);
  // Creates an unnamed file and allocates its space, in `directory` or else in the system's temporary
  // directory.
  static File scratch(const Path& directory, uint64_t size);

  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int fd() const { return fd_; }
  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] uint64_t size() const;
  [[nodiscard]] Identity identity() const;
  [[nodiscard]] bool replaced() const;  // whether path() now names another file
  [[nodiscard]] bool is_same_file(const File& other) const;
  // Returns the file's new path if its directory was renamed.
  [[nodiscard]] std::optional<Path> moved_to() const;
  // Returns the file's path, also after its directory was renamed. Throws NotFoundError if the file has no
  // name any more.
  [[nodiscard]] Path current_path() const;
  [[nodiscard]] bool can_be_mapped() const;
  // On a remote file system, makes later reads show what other hosts have written, and returns true.
  bool drop_remote_cache() const;

  void read(uint64_t offset, std::span<std::byte> out) const;  // throws CorruptError past the end
  [[nodiscard]] Bytes read(uint64_t offset, size_t size) const;
  void write(uint64_t offset, ByteSpan bytes) const;
  void allocate(uint64_t size) const;
  void truncate(uint64_t size) const;
  // Hints that the file system may free this range, which may then read as zeros.
  void discard(uint64_t offset, uint64_t size) const { platform::punch_hole(fd_, offset, size); }
  void sync() const;
  // Hints that dirty pages should go to the disk now. Only sync() waits for them, or reports an error.
  void start_writeback() const { platform::start_writeback(fd_); }

  // Starts reading the range into the page cache in the background.
  void read_ahead(uint64_t offset, uint64_t size) const { platform::start_reading(fd_, offset, size); }

 private:
  int fd_ = -1;
  Path path_;
};

bool path_exists(const Path& path);
bool is_link(const Path& path) noexcept;
// Removes a symbolic link at `path`, if there is one, and returns `path`. Use it only for files whose
// contents can be made again.
Path without_link(Path path) noexcept;
void sync_directory(const Path& directory);
void make_directories(const Path& directory);
void rename_durably(const Path& from, const Path& to);
uint64_t directory_bytes(const Path& directory);

}  // namespace replaydb
