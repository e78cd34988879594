#include "read/announcer.h"

#include <algorithm>

namespace replaydb {

void Announcer::expect(const File& file, Cache::Extent extent) {
  if (extent.size == 0) return;
  const uint64_t begin = extent.offset / kPageBytes * kPageBytes;
  const uint64_t end = round_up(extent.offset + extent.size, kPageBytes);
  // The kernel cuts a longer request short.
  constexpr uint64_t kLongestRequest = 128 * kKiB;
  if (begin_ < end_ && begin <= end_ && end >= begin_ &&
      std::max(end, end_) - std::min(begin, begin_) <= std::max(kLongestRequest, end_ - begin_)) {
    begin_ = std::min(begin, begin_);
    end_ = std::max(end, end_);
    return;
  }
  finish(file);
  begin_ = begin;
  end_ = end;
}

void Announcer::finish(const File& file) {
  if (begin_ == end_) return;
  if (probes_ > 0) {
    --probes_;
    if (!file.in_page_cache(begin_)) cold_batches_ = 8;
  }
  if (cold()) file.announce(begin_, end_ - begin_);
  begin_ = end_ = 0;
}

}  // namespace replaydb
