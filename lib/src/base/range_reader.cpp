#include "base/range_reader.h"

#include "replaydb/error.h"

namespace replaydb {
namespace {

constexpr int kColdCalls = 8;
constexpr size_t kFewestForRing = 3;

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

void RangeReader::read(const File& file, std::span<RangeRead> reads) {
  // That a read has slept shows on any file system, also where a probe of the page cache is refused.
  const uint64_t sleeps = platform::sleeps_of_this_thread();
  const auto has_slept = [&] { return platform::sleeps_of_this_thread() != sleeps; };
  if (reads.size() >= kFewestForRing && has_ring(file) && !ring_->read(file.fd(), reads)) ring_.reset();
  bool announced = false;
  for (size_t i = 0, preads = 0; i < reads.size(); ++i) {
    if (reads[i].done == reads[i].size) continue;
    if (!announced && i + 1 < reads.size() && (cold() || (preads++ % 32 == 2 && has_slept()))) {
      for (const RangeRead& later : reads.subspan(i)) file.announce(later.offset, later.size - later.done);
      announced = true;
    }
    if (!finish_read(file, reads[i])) break;
  }
  cold_calls_ = has_slept() ? kColdCalls : std::max(cold_calls_ - 1, 0);
}

}  // namespace replaydb
