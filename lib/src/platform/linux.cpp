#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <string>

#include "platform/platform.h"

namespace replaydb::platform {
namespace {

struct flock describe_lock(short type, ByteRange range) {
  struct flock lock {};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = range.begin;
  lock.l_len = range.count;
  return lock;
}

}  // namespace

const int kOpenOnlyToFollow = O_PATH;
const int kOpenNameless = O_TMPFILE;

std::filesystem::path path_of_descriptor(int descriptor) {
  std::error_code unknown;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), unknown);
}

int replace_descriptor(int descriptor, int other) {
  return retry_interrupted([&] { return dup3(other, descriptor, O_CLOEXEC); }) < 0 ? errno : 0;
}

std::optional<std::string_view> remote_file_system(const std::filesystem::path& path) {
  static constexpr auto kLocal = std::to_array<uint32_t>({
      0xEF53,      // ext2, ext3 and ext4
      0x58465342,  // XFS
      0x9123683E,  // btrfs
      0x2FC12FC1,  // ZFS
      0xF2F52010,  // F2FS
      0xCA451A4E,  // bcachefs
      0x3153464A,  // JFS
      0x52654973,  // ReiserFS
      0x3434,      // NILFS
      0x24051905,  // UBIFS
      0x01021994,  // tmpfs
      0x858458F6,  // ramfs
      0x794C7630,  // overlayfs
      0x61756673,  // aufs
      0xF15F,      // eCryptfs
      0x4D44,      // FAT
      0x2011BAB0,  // exFAT
      0x5346544E,  // NTFS
      0x7366746E,  // ntfs3
      0x482B,      // HFS+
      0x73717368,  // SquashFS
      0xE0F5E1E2,  // EROFS
      0x9660,      // ISO 9660
      0x15013346,  // UDF
  });
  static constexpr auto kNames = std::to_array<std::pair<uint32_t, std::string_view>>({
      {0x65735546, "FUSE"},
      {0x6969, "NFS"},
      {0x517B, "SMB"},
      {0xFE534D42, "SMB"},
      {0xFF534D42, "SMB"},
      {0x0BD00BD0, "Lustre"},
      {0x47504653, "GPFS"},
      {0x19830326, "BeeGFS"},
      {0x00C36400, "Ceph"},
      {0xAAD7AAEA, "PanFS"},
      {0x5346414F, "AFS"},
      {0x6B414653, "AFS"},
      {0x18031977, "WEKA"},
      {0x01021997, "9P"},
  });
  struct statfs status {};
  if (statfs(path.c_str(), &status) != 0) return {};
  const auto type = static_cast<uint32_t>(status.f_type);
  if (std::ranges::count(kLocal, type) > 0) return {};
  for (const auto& [magic, name] : kNames) {
    if (magic == type) return name;
  }
  return "of an unknown type";
}

int allocate_file(int descriptor, uint64_t size) {
  int code = EINTR;
  while (code == EINTR) code = posix_fallocate(descriptor, 0, static_cast<off_t>(size));
  return code;
}

void punch_hole(int descriptor, uint64_t offset, uint64_t size) {
  fallocate(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(size));
}

void start_writeback(int descriptor) { sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE); }

void start_reading(int descriptor, uint64_t offset, uint64_t size) {
  // The kernel cuts a longer request short.
  constexpr uint64_t kLongestRequest = 128 << 10;
  for (uint64_t at = 0; at < size; at += kLongestRequest) {
    posix_fadvise(descriptor, static_cast<off_t>(offset + at),
                  static_cast<off_t>(std::min(size - at, kLongestRequest)), POSIX_FADV_WILLNEED);
  }
}

void expect_random_reads(int descriptor) { posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM); }

void note_last_access(int descriptor) {
  char byte = 0;
  const iovec first{&byte, 1};
  if (preadv(descriptor, &first, 1, 0) == 1) fcntl(descriptor, F_SETFL, O_NOATIME);
}

void drop_from_page_cache(int descriptor) { posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED); }

int set_byte_lock(int descriptor, ByteLock kind, ByteRange range) {
  struct flock lock = describe_lock(kind == ByteLock::none     ? F_UNLCK
                                    : kind == ByteLock::shared ? F_RDLCK
                                                               : F_WRLCK,
                                    range);
  return retry_interrupted([&] { return fcntl(descriptor, F_OFD_SETLK, &lock); }) == 0 ? 0 : errno;
}

int find_byte_lock(int descriptor, ByteRange range, std::optional<ByteRange>& held_by_another) {
  struct flock lock = describe_lock(F_WRLCK, range);
  held_by_another.reset();
  if (fcntl(descriptor, F_OFD_GETLK, &lock) != 0) return errno;
  if (lock.l_type != F_UNLCK) held_by_another = {lock.l_start, lock.l_len};
  return 0;
}

void keep_from_children(std::byte* pages, size_t size) { madvise(pages, size, MADV_DONTFORK); }
void prefer_huge_pages(std::byte* pages, size_t size) { madvise(pages, size, MADV_HUGEPAGE); }
void release_pages(std::byte* pages, size_t size) { madvise(pages, size, MADV_DONTNEED); }

void release_free_heap() { malloc_trim(0); }

std::string process_id_space() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  const std::string space = std::filesystem::read_symlink("/proc/self/ns/pid", unknown);
  return boot.empty() || space.empty() ? "" : boot + space;
}

// A process that was killed stays a zombie until its parent waits for it.
bool has_ended(int64_t pid) {
  if (pid <= 0 || pid > INT32_MAX) return false;
  if (kill(static_cast<pid_t>(pid), 0) != 0) return errno == ESRCH;
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), status);
  const size_t name_end = status.rfind(") ");
  return name_end != std::string::npos && status.compare(name_end, 3, ") Z") == 0;
}

bool check_at_exit(bool (*has_failed)()) {
  // In glibc an exit handler may call exit() again. The other handlers still run, and the last status counts.
  const auto handler = [](int status, void* check) {
    if (reinterpret_cast<bool (*)()>(check)() && status == 0) std::exit(EXIT_FAILURE);
  };
  return on_exit(handler, reinterpret_cast<void*>(has_failed)) == 0;
}

std::optional<uint64_t> resident_bytes(int64_t pid) {
  std::ifstream statm("/proc/" + std::to_string(pid) + "/statm");
  uint64_t size = 0;
  uint64_t resident = 0;
  if (!(statm >> size >> resident)) return {};
  return resident * sysconf(_SC_PAGESIZE);
}

bool is_main_thread() { return syscall(SYS_gettid) == getpid(); }
void name_this_thread(const char* name) { pthread_setname_np(pthread_self(), name); }

uint64_t sleeps_of_this_thread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

double coarse_seconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

}  // namespace replaydb::platform
