#include "index/heartbeat.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/random.h"
#include "base/waiting.h"
#include "storage/directory.h"

namespace replaydb {
namespace {

constexpr auto kBeatInterval = std::chrono::milliseconds(500);
constexpr double kSilenceSeconds = 3;
// Of two that start together, the one that writes last wins, if it writes within this time.
constexpr double kSettleSeconds = 0.2;
constexpr uint64_t kNoWriter = 0;

// Each opens the file anew, since that is when network file systems bring their caches up to date.
uint64_t read_beat(const Path& path) {
  const File file = File::try_open(path, O_RDONLY);
  uint64_t beat = kNoWriter;
  return pread(file.fd(), &beat, sizeof beat, 0) == sizeof beat ? beat : kNoWriter;
}

// A full disk must not keep the writer from making room.
bool write_beat(const Path& path, uint64_t beat) noexcept {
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
  const uint64_t last = read_beat(path());
  uint64_t now = last;
  if (last != kNoWriter) poll_until([&] { return (now = read_beat(path())) != last; }, kSilenceSeconds);
  if (now != last && now != kNoWriter) fail_unseen_writer(path().parent_path());
  const uint64_t mine = Random::entropy() | 1;
  if (write_beat(path(), mine) && poll_until([&] { return read_beat(path()) != mine; }, kSettleSeconds))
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
    return;  // the next writer waits for the silence
  }
}

}  // namespace replaydb
