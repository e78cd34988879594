#include "fetch/range_reader.h"

#include "base/waiting.h"
#include "replaydb/error.h"

namespace replaydb {
namespace {

constexpr int kColdCalls = 8;
constexpr size_t kFewestForRing = 2;

bool finish_read(const File& file, RangeRead& read) {
  try {
    file.read(read.offset + read.done, {read.out + read.done, read.size - read.done});
  } catch (const Error&) {
    return false;
  }
  read.done = read.size;
  return true;
}

}  // namespace

bool RangeReader::has_ring(const File& file) {
  if (!std::exchange(tried_ring_, true) && platform::ReadRing::suits(file.fd()))
    ring_ = platform::ReadRing::open();
  return ring_ != nullptr;
}

// Detects a cold page cache by whether this thread has slept, which works even on file systems that refuse a
// probe of the page cache. Asking the kernel costs as much as a read, so it is asked only after a slow read.
bool RangeReader::read_singly(const File& file, std::span<RangeRead> reads) const {
  constexpr double kSlowSeconds = 20e-6;
  std::optional<uint64_t> sleeps;
  const auto has_slept = [&] {
    const uint64_t now = platform::sleeps_of_this_thread();
    return std::exchange(sleeps, now).value_or(now) != now;
  };
  bool waited = false;
  bool has_read_ahead = false;
  std::optional<double> began;  // A read begins when the one before it ends, which saves reading the clock.
  for (size_t i = 0; i < reads.size(); ++i) {
    if (reads[i].done == reads[i].size) continue;
    if ((waited || cold()) && !std::exchange(has_read_ahead, true)) {
      for (const RangeRead& later : reads.subspan(i))
        file.read_ahead(later.offset + later.done, later.size - later.done);
      has_slept();
      began.reset();
    }
    if (!began) began = monotonic_seconds();
    if (!finish_read(file, reads[i])) break;
    const double ended = monotonic_seconds();
    waited = waited || (ended - *std::exchange(began, ended) > kSlowSeconds && has_slept());
  }
  return waited;
}

void RangeReader::read(const File& file, std::span<RangeRead> reads) {
  using Outcome = platform::ReadRing::Outcome;
  const Outcome outcome =
      reads.size() >= kFewestForRing && has_ring(file) ? ring_->read(file.fd(), reads) : Outcome::ready;
  if (outcome == Outcome::broken) ring_.reset();
  const bool waited = read_singly(file, reads) || outcome == Outcome::waited;
  cold_calls_ = waited ? kColdCalls : std::max(cold_calls_ - 1, 0);
}

}  // namespace replaydb
