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

// Owns a descriptor. It has no position, so threads may share a const one. It never opens a symbolic link for
// writing, since the link may lead to any of the user's files.
class File {
 public:
  File() = default;
  File(const Path& path, int flags);
  File(File&& other) noexcept { *this = std::move(other); }
  File& operator=(File&& other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(path_, other.path_);
    return *this;
  }
  ~File();

  // A closed File if that fails.
  static File try_open(const Path& path, int flags);
  // Nameless, in `directory` or else the system's temporary one, with its space allocated.
  static File scratch(const Path& directory, uint64_t size);

  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int fd() const { return fd_; }
  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] uint64_t size() const;
  [[nodiscard]] bool replaced() const;  // its path now names another file
  [[nodiscard]] bool is_same_file(const File& other) const;
  // Where it is, if its folder was renamed.
  [[nodiscard]] std::optional<Path> moved_to() const;
  // Follows a folder that was renamed. Throws NotFoundError if the file has no name any more.
  [[nodiscard]] Path current_path() const;
  [[nodiscard]] bool can_be_mapped() const;
  // On a remote file system, makes later reads show what others have written, and returns true.
  bool drop_remote_cache() const;

  void read(uint64_t offset, std::span<std::byte> out) const;  // past the end is a CorruptError
  [[nodiscard]] Bytes read(uint64_t offset, size_t size) const;
  void write(uint64_t offset, ByteSpan bytes) const;
  void allocate(uint64_t size) const;
  void truncate(uint64_t size) const;
  // A hint; those bytes may then read as zeros.
  void discard(uint64_t offset, uint64_t size) const { platform::punch_hole(fd_, offset, size); }
  void sync() const;
  // A hint; only sync() waits, or reports an error.
  void start_writeback() const { platform::start_writeback(fd_); }

  // Starts reading in the background.
  void announce(uint64_t offset, uint64_t size) const { platform::start_reading(fd_, offset, size); }

 private:
  int fd_ = -1;
  Path path_;
};

bool path_exists(const Path& path);
bool is_link(const Path& path) noexcept;
// For a file that holds no data: removes a symbolic link in its place, and returns the path.
Path without_link(Path path) noexcept;
void sync_directory(const Path& directory);
void make_directories(const Path& directory);
void rename_durably(const Path& from, const Path& to);
uint64_t directory_bytes(const Path& directory);

}  // namespace replaydb
