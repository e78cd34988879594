#include "shared/heartbeat.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/random.h"
#include "base/waiting.h"
#include "lmdb/directory.h"

namespace replaydb {
namespace {

constexpr auto kBeatInterval = std::chrono::milliseconds(500);
// A network file system can stall a live writer for many seconds.
constexpr double kSilenceSeconds = 60;
// If the last beat came from a process that has ended, only a writer that shared the store with that process
// can be alive. Two intervals are enough to see such a writer's beat.
constexpr double kSilenceAfterEndSeconds = 1;
// When two writers start together, the one that writes its beat last wins, provided that it writes within
// this time.
constexpr double kSettleSeconds = 0.2;
constexpr uint64_t kNoWriter = 0;

// The first bytes of the lock file.
struct Beat {
  uint64_t number = kNoWriter;
  uint64_t pid = 0;
  uint64_t host = 0;  // XORed with the number, so that it means nothing beside another writer's number
};

// Returns a hash that identifies this host and PID namespace, or zero if they are not known.
uint64_t this_host() {
  const std::string space = platform::process_id_space();
  return space.empty() ? 0 : hash64(std::as_bytes(std::span(space)));
}

bool writer_has_ended(const Beat& beat) {
  const uint64_t host = this_host();
  return host != 0 && (beat.host ^ beat.number) == host &&
         platform::has_ended(static_cast<int64_t>(beat.pid));
}

// read_beat() and write_beat() open the file anew, since network file systems refresh their caches on open.
Beat read_beat(const Path& path) {
  const File file = File::try_open(path, O_RDONLY);
  Beat beat;
  return std::cmp_less(pread(file.fd(), &beat, sizeof beat, 0), sizeof beat.number) ? Beat() : beat;
}

// A failure is returned and not thrown, since a full disk must not keep the writer from making room.
bool write_beat(const Path& path, uint64_t number) {
  const Beat beat{number, static_cast<uint64_t>(getpid()), this_host() ^ number};
  const File file = File::try_open(path, O_WRONLY);
  return pwrite(file.fd(), &beat, sizeof beat, 0) == sizeof beat && fdatasync(file.fd()) == 0;
}

}  // namespace

void fail_unseen_writer(const Path& directory) {
  fail<BusyError>(
      "store {} has another writer, whose locks do not reach this process; write from one host and mount "
      "only, "
      "or give each writer a directory of its own",
      quote(directory.native()));
}

Heartbeat::Heartbeat(const Path& directory, const Locks& locks) : locks_(locks) {
  if (!platform::remote_file_system(directory)) return;
  file_ = File(directory / kLockFile, platform::kOpenOnlyToFollow);
  if (locks.writers().empty()) claim();
  thread_ = start_thread("replaydb-beat", [this] { run(); });
}

void Heartbeat::claim() const {
  const Beat last = read_beat(path());
  uint64_t now = last.number;
  if (now != kNoWriter) {
    poll_until([&] { return (now = read_beat(path()).number) != last.number; },
               writer_has_ended(last) ? kSilenceAfterEndSeconds : kSilenceSeconds);
  }
  if (now != last.number && now != kNoWriter) fail_unseen_writer(path().parent_path());
  const uint64_t mine = Random::entropy() | 1;
  if (write_beat(path(), mine) &&
      poll_until([&] { return read_beat(path()).number != mine; }, kSettleSeconds))
    fail_unseen_writer(path().parent_path());
}

void Heartbeat::run() {
  Random beats(reinterpret_cast<uintptr_t>(this) ^ std::bit_cast<uint64_t>(unix_seconds()));
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, kBeatInterval, [&] { return stopping_; }))
    write_beat(path(), beats.next() | 1);
}

Heartbeat::~Heartbeat() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
  try {
    if (locks_.writers().empty()) write_beat(path(), kNoWriter);
  } catch (const Error&) {
    return;  // the next writer waits until the beats have stopped
  }
}

}  // namespace replaydb
