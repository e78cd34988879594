// Preloaded into the tests' processes. It fails, delays or logs the calls on files under one folder, and can
// kill or stop the process at any of them. shim.py steers it and holds the same constants.
#include <dlfcn.h>
#include <fcntl.h>
#include <liburing.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <string>
#include <string_view>

#define REAL(name)                                         \
  [] {                                                     \
    static auto* const function = dlsym(RTLD_NEXT, #name); \
    return reinterpret_cast<decltype(&(name))>(function);  \
  }()

namespace {

enum Call : uint32_t {
  kWrite = 1,
  kSync = 2,
  kResize = 4,
  kCreate = 8,
  kRename = 16,
  kRemove = 32,
  kLock = 64,
  kRead = 128,  // by pread or in a ring
  kRingRead = 256,
  kRingSubmit = 512,
  kAnnounce = 1024
};
enum Action : int { kFail, kShorten, kKill, kTearAndKill, kStop, kDelay, kHang };
enum Event : uint32_t {
  kWrote,
  kSynced,
  kSyncedWrite,
  kSyncFailed,
  kTruncated,
  kGrew,
  kCreated,
  kMadeFolder,
  kRenamed,
  kLinked,
  kRemoved
};

constexpr size_t kSectorBytes = 512;

// Plain data, because calls arrive before and after static constructors have run.
struct {
  std::array<char, PATH_MAX> root{};
  std::array<char, NAME_MAX> file{};
  std::atomic<uint32_t> calls{0};
  std::atomic<int64_t> countdown{0};
  std::atomic<int64_t> fired{0};
  Action action = kFail;
  int value = 0;
  bool lasting = false;
  int log = -1;
  long page_bytes = 0;
  long file_system = 0;
  pthread_mutex_t order = PTHREAD_MUTEX_INITIALIZER;
} state;

std::string path_of(int fd) {
  if (state.root[0] == 0) return {};
  const std::string link = fd == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/" + std::to_string(fd);
  std::array<char, PATH_MAX> path;
  const ssize_t size = readlink(link.c_str(), path.data(), path.size());
  return {path.data(), size < 0 ? 0 : static_cast<size_t>(size)};
}

std::string path_of(int folder, const char* name) {
  return name[0] == '/' ? name : path_of(folder) + "/" + name;
}

bool watched(const std::string& path) {
  const std::string_view root = state.root.data();
  return !root.empty() && path.starts_with(root) && (path.size() == root.size() || path[root.size()] == '/');
}

bool is_due(Call call, const std::string& path) {
  if ((state.calls & call) == 0 || !watched(path) || !path.ends_with(state.file.data())) return false;
  const int64_t left = --state.countdown;
  // A disk that cuts a write short goes on to refuse the rest.
  return left == 0 || (left < 0 && state.lasting) ||
         (left == -1 && state.action == kShorten && state.value != 0);
}

// Carries out the fault, and says whether the call must fail.
bool strike() {
  ++state.fired;
  switch (state.action) {
    case kKill:
    case kTearAndKill:
      raise(SIGKILL);
      break;
    case kStop:
      raise(SIGSTOP);
      break;
    case kDelay:
      usleep(state.value);
      break;
    case kHang:
      while (state.calls != 0) usleep(1000);
      break;
    case kFail:
    case kShorten:
      errno = state.value;
      return state.value != 0;
  }
  return false;
}

bool refused(Call call, const std::string& path) { return is_due(call, path) && strike(); }

// While one lives, no other thread comes between a call and its entry in the log.
class Logger {
 public:
  explicit Logger(const std::string& path) : active_(state.log >= 0 && watched(path)) {
    if (active_) pthread_mutex_lock(&state.order);
  }
  Logger(const Logger&) = delete;
  Logger& operator=(const Logger&) = delete;
  ~Logger() {
    if (active_) pthread_mutex_unlock(&state.order);
  }

  void record(Event event, int fd, uint64_t offset = 0, std::string_view payload = {}) const {
    if (!active_) return;
    const int error = errno;
    struct stat status {};
    if (fd >= 0 && fstat(fd, &status) == 0 && status.st_nlink == 0) return;  // a scratch file
    struct {
      uint32_t event, size;
      uint64_t inode, offset;
    } header{event, static_cast<uint32_t>(payload.size()), status.st_ino, offset};
    const std::array<iovec, 2> parts{
        {{&header, sizeof header}, {const_cast<char*>(payload.data()), payload.size()}}};
    syscall(SYS_writev, state.log, parts.data(), parts.size());
    errno = error;
  }

 private:
  bool active_;
};

// An offset of -1 means the descriptor's position.
ssize_t write_bytes(int fd, std::string_view bytes, off_t offset) {
  const std::string path = path_of(fd);
  const bool due = is_due(kWrite, path);
  const size_t half = bytes.size() / 2 / kSectorBytes * kSectorBytes;
  const bool cut =
      due && half > 0 && state.countdown == 0 && (state.action == kShorten || state.action == kTearAndKill);
  if (cut) {
    bytes = bytes.substr(0, half);
    ++state.fired;
  } else if (due && strike()) {
    return -1;
  }
  const Logger logger(path);
  const ssize_t written = offset < 0 ? syscall(SYS_write, fd, bytes.data(), bytes.size())
                                     : syscall(SYS_pwrite64, fd, bytes.data(), bytes.size(), offset);
  if (written > 0 && watched(path)) {
    logger.record(kWrote, fd, offset < 0 ? lseek(fd, 0, SEEK_CUR) - written : offset,
                  bytes.substr(0, written));
    if ((syscall(SYS_fcntl, fd, F_GETFL) & O_DSYNC) != 0) logger.record(kSyncedWrite, fd);
  }
  if (cut && state.action == kTearAndKill) raise(SIGKILL);
  return written;
}

ssize_t write_parts(int fd, const iovec* parts, int count, off_t offset) {
  std::string bytes;
  for (int i = 0; i < count; ++i) bytes.append(static_cast<const char*>(parts[i].iov_base), parts[i].iov_len);
  return write_bytes(fd, bytes, offset);
}

int sync_file(int fd, long number) {
  const std::string path = path_of(fd);
  const bool failed = refused(kSync, path);
  const Logger logger(path);
  const int result = failed ? -1 : static_cast<int>(syscall(number, fd));
  logger.record(result == 0 ? kSynced : kSyncFailed, fd);
  return result;
}

template <typename Function>
int resize_file(int fd, Event event, off_t size, Function call) {
  const std::string path = path_of(fd);
  if (refused(kResize, path)) return -1;
  const Logger logger(path);
  const int result = call();
  if (result == 0) logger.record(event, fd, size);
  return result;
}

int open_file(int folder, const char* name, int flags, mode_t mode) {
  const std::string path = (flags & (O_CREAT | O_TRUNC)) != 0 ? path_of(folder, name) : "";
  const bool is_new = (flags & O_CREAT) != 0 && watched(path) && access(path.c_str(), F_OK) != 0;
  if (is_new && refused(kCreate, path)) return -1;
  const Logger logger(path);
  const int fd = static_cast<int>(syscall(SYS_openat, folder, name, flags, mode));
  if (fd >= 0 && is_new) logger.record(kCreated, fd, 0, path);
  if (fd >= 0 && !is_new && (flags & O_TRUNC) != 0) logger.record(kTruncated, fd);
  return fd;
}

template <typename Function>
int change_name(Call kind, Event event, const std::string& from, const std::string& to, Function call) {
  if (refused(kind, to)) return -1;
  const Logger logger(to);
  const int result = call();
  if (result == 0) logger.record(event, -1, 0, from + '\0' + to);
  return result;
}

}  // namespace

// Reads an argument that the caller may not have passed, which is harmless on Linux's ABIs.
#define READ_ARGUMENT_AFTER(previous)            \
  va_list rest;                                  \
  va_start(rest, previous);                      \
  const auto argument = va_arg(rest, uintptr_t); \
  va_end(rest)

extern "C" {

void shim_watch(const char* root, int log) {
  static const int registered =
      pthread_atfork(nullptr, nullptr, [] { pthread_mutex_init(&state.order, nullptr); });
  (void)registered;
  snprintf(state.root.data(), state.root.size(), "%s", root);
  state.log = log;
}

void shim_arm(uint32_t calls, const char* file, int64_t nth, int action, int value, bool lasting) {
  state.calls = 0;
  snprintf(state.file.data(), state.file.size(), "%s", file);
  state.action = static_cast<Action>(action);
  state.value = value;
  state.lasting = lasting;
  state.countdown = nth;
  state.fired = 0;
  state.calls = calls;
}

void shim_disarm() { state.calls = 0; }

void shim_set_page_bytes(long bytes) { state.page_bytes = bytes; }

long sysconf(int name) noexcept {
  return name == _SC_PAGESIZE && state.page_bytes != 0 ? state.page_bytes : REAL(sysconf)(name);
}

void shim_set_file_system(long type) { state.file_system = type; }

int statfs(const char* path, struct statfs* status) noexcept {
  const int result = REAL(statfs)(path, status);
  if (result == 0 && state.file_system != 0) status->f_type = state.file_system;
  return result;
}

int64_t shim_fired() { return state.fired; }

// The kernel's timer is punctual even when a parent would not be scheduled in time.
int shim_kill_after(int64_t nanoseconds) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  timer_t timer{};
  const itimerspec when{{}, {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000}};
  return timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 ? timer_settime(timer, 0, &when, nullptr) : -1;
}

ssize_t write(int fd, const void* data, size_t size) {
  return write_bytes(fd, {static_cast<const char*>(data), size}, -1);
}
ssize_t pwrite(int fd, const void* data, size_t size, off_t offset) {
  return write_bytes(fd, {static_cast<const char*>(data), size}, offset);
}
ssize_t writev(int fd, const iovec* parts, int count) { return write_parts(fd, parts, count, -1); }
ssize_t pwritev(int fd, const iovec* parts, int count, off_t offset) {
  return write_parts(fd, parts, count, offset);
}

ssize_t pread(int fd, void* data, size_t size, off_t offset) {
  if ((state.calls & kRead) != 0 && refused(kRead, path_of(fd))) return -1;
  return syscall(SYS_pread64, fd, data, size, offset);
}

static thread_local int held_by_ring = -1;

// Under another name, since its declaration differs between versions.
int hold_file(io_uring* ring, unsigned slot, const int* files,
              unsigned count) __asm__("io_uring_register_files_update");
int hold_file(io_uring* ring, unsigned slot, const int* files, unsigned count) {
  static const auto update = reinterpret_cast<decltype(&hold_file)>(
      dlsym(dlopen("liburing.so.2", RTLD_NOW), "io_uring_register_files_update"));
  held_by_ring = files[0];
  return update(ring, slot, files, count);
}

// The kernel then fails a struck read, or leaves it short.
int io_uring_submit(io_uring* ring) {
  static const auto submit = reinterpret_cast<decltype(&io_uring_submit)>(
      dlsym(dlopen("liburing.so.2", RTLD_NOW), "io_uring_submit"));
  for (unsigned i = ring->sq.sqe_head; i != ring->sq.sqe_tail && state.calls != 0; ++i) {
    io_uring_sqe& read = ring->sq.sqes[i & *ring->sq.kring_mask];
    const std::string path = path_of((read.flags & IOSQE_FIXED_FILE) != 0 ? held_by_ring : read.fd);
    if (i == ring->sq.sqe_head && refused(kRingSubmit, path)) return -errno;
    if (!refused(static_cast<Call>(kRead | kRingRead), path)) continue;
    if (state.action == kShorten) {
      read.len /= 2;
    } else {
      read.fd = -1;
    }
  }
  return submit(ring);
}

int posix_fadvise(int fd, off_t offset, off_t size, int advice) noexcept {
  if (advice == POSIX_FADV_WILLNEED && (state.calls & kAnnounce) != 0 && refused(kAnnounce, path_of(fd)))
    return errno;
  return REAL(posix_fadvise)(fd, offset, size, advice);
}

int fsync(int fd) { return sync_file(fd, SYS_fsync); }
int fdatasync(int fd) { return sync_file(fd, SYS_fdatasync); }

int ftruncate(int fd, off_t size) noexcept {
  return resize_file(fd, kTruncated, size, [&] { return REAL(ftruncate)(fd, size); });
}

int fallocate(int fd, int mode, off_t offset, off_t size) {
  return resize_file(fd, kGrew, mode == 0 ? offset + size : 0,
                     [&] { return REAL(fallocate)(fd, mode, offset, size); });
}

int posix_fallocate(int fd, off_t offset, off_t size) {
  const auto call = [&] { return errno = REAL(posix_fallocate)(fd, offset, size); };
  return resize_file(fd, kGrew, offset + size, call) == 0 ? 0 : errno;
}

int openat(int folder, const char* name, int flags, ...) {
  READ_ARGUMENT_AFTER(flags);
  return open_file(folder, name, flags, argument);
}

int open(const char* name, int flags, ...) {
  READ_ARGUMENT_AFTER(flags);
  return open_file(AT_FDCWD, name, flags, argument);
}

int mkdir(const char* name, mode_t mode) noexcept {
  const std::string path = path_of(AT_FDCWD, name);
  if (refused(kCreate, path)) return -1;
  const Logger logger(path);
  const int result = REAL(mkdir)(name, mode);
  if (result == 0) {
    const int fd = open(name, O_RDONLY);
    logger.record(kMadeFolder, fd, 0, path);
    close(fd);
  }
  return result;
}

int renameat(int from_folder, const char* from, int to_folder, const char* to) noexcept {
  return change_name(kRename, kRenamed, path_of(from_folder, from), path_of(to_folder, to),
                     [&] { return REAL(renameat)(from_folder, from, to_folder, to); });
}

int link(const char* from, const char* to) noexcept {
  return change_name(kRename, kLinked, path_of(AT_FDCWD, from), path_of(AT_FDCWD, to),
                     [&] { return REAL(link)(from, to); });
}

int unlinkat(int folder, const char* name, int flags) noexcept {
  return change_name(kRemove, kRemoved, "", path_of(folder, name),
                     [&] { return REAL(unlinkat)(folder, name, flags); });
}

int rename(const char* from, const char* to) noexcept { return renameat(AT_FDCWD, from, AT_FDCWD, to); }
int unlink(const char* name) noexcept { return unlinkat(AT_FDCWD, name, 0); }
int rmdir(const char* name) noexcept { return unlinkat(AT_FDCWD, name, AT_REMOVEDIR); }

int remove(const char* name) noexcept {
  return change_name(kRemove, kRemoved, "", path_of(AT_FDCWD, name), [&] { return REAL(remove)(name); });
}

int fcntl(int fd, int command, ...) {
  READ_ARGUMENT_AFTER(command);
  const bool locks = command == F_SETLK || command == F_SETLKW || command == F_GETLK ||
                     command == F_OFD_SETLK || command == F_OFD_SETLKW || command == F_OFD_GETLK;
  if (locks && (state.calls & kLock) != 0 && refused(kLock, path_of(fd))) return -1;
  return REAL(fcntl)(fd, command, argument);
}

int flock(int fd, int operation) noexcept {
  return refused(kLock, path_of(fd)) ? -1 : REAL(flock)(fd, operation);
}

// Code built with large-file support calls the same functions by these names.
[[gnu::alias("pwrite")]] ssize_t pwrite64(int, const void*, size_t, off_t);
[[gnu::alias("pwritev")]] ssize_t pwritev64(int, const iovec*, int, off_t);
[[gnu::alias("pread")]] ssize_t pread64(int, void*, size_t, off_t);
[[gnu::alias("ftruncate")]] int ftruncate64(int, off_t) noexcept;
[[gnu::alias("fallocate")]] int fallocate64(int, int, off_t, off_t);
[[gnu::alias("posix_fallocate")]] int posix_fallocate64(int, off_t, off_t);
[[gnu::alias("posix_fadvise")]] int posix_fadvise64(int, off_t, off_t, int) noexcept;
[[gnu::alias("open")]] int open64(const char*, int, ...);
[[gnu::alias("openat")]] int openat64(int, const char*, int, ...);
[[gnu::alias("fcntl")]] int fcntl64(int, int, ...);

}  // extern "C"
