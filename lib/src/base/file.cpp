#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/fail.h"

namespace replaydb {
namespace {

using FileIdentity = std::optional<File::Identity>;

FileIdentity identity_of(const File& file) {
  struct stat status {};
  return fstat(file.fd(), &status) == 0 ? FileIdentity({status.st_dev, status.st_ino}) : std::nullopt;
}

FileIdentity identity_of(const Path& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? FileIdentity({status.st_dev, status.st_ino}) : std::nullopt;
}

}  // namespace

void fail_system(int code, std::string_view action, const Path& path) {
  const std::string text =
      fmt::format("cannot {} {}: {}", action, quote(path.native()), std::generic_category().message(code));
  switch (code) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      fail<DiskFullError>("{}; free some space, or prune the store; committed steps are intact", text);
    case EROFS:
    case EACCES:
    case EPERM:
      fail<ReadOnlyError>("{}; check the permissions, or open with mode \"r\"", text);
    case ENOENT:
      fail<NotFoundError>("{}", text);
    case ELOOP:
      if (!is_link(path)) fail<IoError>("{}", text);
      fail<ReadOnlyError>("cannot {} {}: it is a symbolic link; delete the link", action,
                          quote(path.native()));
    case ENOMEM:
      fail<IoError>("{}; a commit maps the data file, so `ulimit -v` must exceed its size", text);
    case ENODEV:
      fail<IoError>(
          "{}; a commit maps the data file, so keep the store on a local disk, and save it to this file "
          "system with `replaydb copy`",
          text);
    default:
      fail<IoError>("{}", text);
  }
}

File File::try_open(const Path& path, int flags) {
  File file;
  file.path_ = path;
  if ((flags & O_ACCMODE) != O_RDONLY) flags |= O_NOFOLLOW;
  // O_NONBLOCK: a FIFO in a file's place must not hang the open.
  file.fd_ =
      platform::retry_interrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666); });
  return file;
}

File::File(const Path& path, int flags) : File(try_open(path, flags)) {
  if (fd_ < 0) fail_system(errno, "open", path);
}

File::~File() {
  if (fd_ >= 0) ::close(fd_);
}

File File::scratch(const Path& directory, uint64_t size) {
  File file = try_open(directory, platform::kOpenNameless | O_RDWR);
  // Sampling must go on when the store's disk is full.
  if (!file || platform::allocate_file(file.fd_, size) != 0) {
    file = File();
    const char* temporary = std::getenv("TMPDIR");
    std::string name = std::string(temporary != nullptr ? temporary : "/tmp") + "/replaydb-XXXXXX";
    file.fd_ = mkostemp(name.data(), O_CLOEXEC);
    if (!file) fail_system(errno, "create", name);
    file.path_ = name;
    ::unlink(name.c_str());
    file.allocate(size);
  }
  platform::expect_random_reads(file.fd_);
  return file;
}

uint64_t File::size() const {
  struct stat status {};
  if (fstat(fd_, &status) != 0) fail_system(errno, "examine", path_);
  return status.st_size;
}

File::Identity File::identity() const {
  const FileIdentity identity = identity_of(*this);
  if (!identity) fail_system(errno, "examine", path_);
  return *identity;
}

bool File::replaced() const {
  const FileIdentity mine = identity_of(*this);
  const FileIdentity named = identity_of(path_);
  return mine && named && mine->second != named->second;
}

bool File::is_same_file(const File& other) const {
  const FileIdentity mine = identity_of(*this);
  return mine && mine == identity_of(other);
}

std::optional<Path> File::moved_to() const {
  Path moved = platform::path_of_descriptor(fd_);
  if (moved == path_ || moved.filename() != path_.filename() || identity_of(moved) != identity_of(*this))
    return {};
  return moved;
}

Path File::current_path() const {
  if (path_exists(path_) && !replaced()) return path_;
  if (auto moved = moved_to()) return std::move(*moved);
  fail<NotFoundError>("store {} was removed while it was open", quote(path_.parent_path().native()));
}

bool File::drop_remote_cache() const {
  if (!platform::remote_file_system(path_)) return false;
  const File revalidated = try_open(path_, O_RDONLY);
  platform::drop_from_page_cache(fd_);
  return true;
}

bool File::can_be_mapped() const {
  void* mapped = mmap(nullptr, 1, PROT_READ, MAP_SHARED, fd_, 0);
  return mapped != MAP_FAILED && munmap(mapped, 1) == 0;
}

void File::read(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t got = platform::retry_interrupted(
        [&] { return pread(fd_, out.data(), out.size(), static_cast<off_t>(offset)); });
    if (got < 0) fail_system(errno, "read", path_);
    if (got == 0) fail<CorruptError>("{} is truncated before byte {}", path_.filename().native(), offset + 1);
    out = out.subspan(got);
    offset += got;
  }
}

Bytes File::read(uint64_t offset, size_t size) const {
  Bytes bytes(size);
  read(offset, bytes);
  return bytes;
}

void File::write(uint64_t offset, ByteSpan bytes) const {
  while (!bytes.empty()) {
    const ssize_t put = platform::retry_interrupted(
        [&] { return pwrite(fd_, bytes.data(), bytes.size(), static_cast<off_t>(offset)); });
    if (put <= 0) fail_system(put < 0 ? errno : ENOSPC, "write", path_);
    bytes = bytes.subspan(put);
    offset += put;
  }
}

void File::allocate(uint64_t size) const {
  if (const int code = platform::allocate_file(fd_, size)) fail_system(code, "allocate", path_);
}

void File::truncate(uint64_t size) const {
  if (ftruncate(fd_, static_cast<off_t>(size)) != 0) fail_system(errno, "truncate", path_);
}

void File::sync() const {
  // Some file systems cannot sync a directory, and say so with EINVAL.
  if (fsync(fd_) != 0 && errno != EINVAL) fail_system(errno, "sync", path_);
}

bool path_exists(const Path& path) {
  struct stat status {};
  if (lstat(path.c_str(), &status) == 0) return true;
  if (errno != ENOENT && errno != ENOTDIR) fail_system(errno, "examine", path);
  return false;
}

bool is_link(const Path& path) noexcept {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 && S_ISLNK(status.st_mode);
}

Path without_link(Path path) noexcept {
  if (is_link(path)) ::unlink(path.c_str());
  return path;
}

void sync_directory(const Path& directory) { File(directory, O_RDONLY | O_DIRECTORY).sync(); }

void make_directories(const Path& directory) {
  if (path_exists(directory)) return;
  make_directories(directory.parent_path());
  if (mkdir(directory.c_str(), 0777) != 0 && errno != EEXIST) fail_system(errno, "create", directory);
  sync_directory(directory.parent_path());
}

void rename_durably(const Path& from, const Path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) fail_system(errno, "rename", from);
  sync_directory(to.parent_path());
}

uint64_t directory_bytes(const Path& directory) {
  uint64_t total = 0;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(directory, ignored)) {
    struct stat status {};
    if (stat(entry.path().c_str(), &status) == 0 && S_ISREG(status.st_mode)) total += status.st_size;
  }
  return total;
}

}  // namespace replaydb
