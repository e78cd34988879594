#include "fetch/fetcher.h"

namespace replaydb {
namespace {

// Copying this much costs less than another read.
constexpr size_t kLongestGap = kKiB;

// How much of the cache each miss may load. Mapping what the page cache has is far cheaper than reading the
// disk. Small reads leave most of a disk's bandwidth free for loading, but large ones need it themselves.
size_t credit_for_miss(size_t size, bool loads_wait) {
  if (!loads_wait) return 256 * kKiB + 4 * size;
  return size < 4 * kKiB ? 10 * kKiB : size / 8;
}

// Shorter loads would wait for the disk too often.
constexpr size_t kLeastLoadBytes = 512 * kKiB;

}  // namespace

void Fetcher::use(const File* file, uint64_t generation_id) {
  admission_ = {generation_id};
  file_ = file;
  if (file != nullptr) platform::SigbusGuard::renew_handler();
  probe_.restart();
  wanted_.clear();
  planned_bytes_ = 0;
  drop_fetched();
}

void Fetcher::drop_fetched() {
  fetched_.clear();
  arena_used_ = 0;
}

bool Fetcher::want_uncached(const Piece& piece) {
  if (find_fetched(piece) != nullptr) return false;
  wanted_.push_back({piece.file_offset(), static_cast<uint32_t>(piece.size),
                     cache_.admit(piece.value, piece.section, *file_, admission_)});
  planned_bytes_ += piece.size;
  return true;
}

void Fetcher::plan_read(const Wanted& wanted) {
  const uint64_t last_end = reads_.empty() ? 0 : reads_.back().offset + reads_.back().size;
  const bool joins = !reads_.empty() && wanted.offset <= last_end + kLongestGap;
  const uint64_t more = joins ? std::max(wanted.offset + wanted.size, last_end) - last_end : wanted.size;
  if (arena_used_ + more > kArenaBytes) return;
  if (!joins) reads_.push_back({wanted.offset, arena_.data() + arena_used_, 0});
  reads_.back().size += more;
  arena_used_ += more;
}

void Fetcher::fetch() {
  if (wanted_.empty()) return;
  if (arena_.size() == 0) arena_ = Pages(kArenaBytes);
  std::ranges::sort(wanted_, {}, &Wanted::offset);
  reads_.clear();
  for (const Wanted& wanted : wanted_) plan_read(wanted);
  schedule_point("fetching a plan");
  reader_.read(*file_, reads_);
  const bool has_earlier = !fetched_.empty();
  std::ranges::copy_if(reads_, std::back_inserter(fetched_),
                       [](const RangeRead& read) { return read.done == read.size; });
  if (has_earlier) std::ranges::sort(fetched_, {}, &RangeRead::offset);
  load_cache(wanted_);
  wanted_.clear();
  planned_bytes_ = 0;
}

// Only a load shows whether the page cache has the file. The misses do not, since they may have been read
// ahead.
void Fetcher::load_cache(std::span<const Wanted> misses) {
  for (const Wanted& miss : misses) load_credit_ += credit_for_miss(miss.size, loads_wait_);
  for (const Wanted& miss : misses) {
    const size_t missing = miss.region != nullptr ? miss.region->missing_bytes() : 0;
    if (missing == 0 || load_credit_ < std::min(missing, kLeastLoadBytes)) continue;
    const uint64_t sleeps = platform::sleeps_of_this_thread();
    const size_t loaded = cache_.load(*miss.region, *file_, load_credit_);
    if (loaded == 0) continue;
    load_credit_ -= loaded;
    // A test's scheduler puts threads to sleep too, in a way that its seed would not repeat.
    const bool has_waited = platform::sleeps_of_this_thread() != sleeps && Scheduler::installed() == nullptr;
    if (!std::exchange(loads_wait_, has_waited) && has_waited) load_credit_ = 0;
  }
  load_credit_ = std::min(load_credit_, kLeastLoadBytes);
}

void Fetcher::read_ahead() {
  uint64_t begin = 0;
  uint64_t end = 0;
  // The pieces stay unsorted, so that the disk gets them in the order in which they will be needed.
  for (const Wanted& wanted : wanted_) {
    const uint64_t first = wanted.offset;
    const uint64_t last = wanted.offset + wanted.size;
    if (first > end + kLongestGap || last < begin) {
      file_->read_ahead(begin, end - begin);
      begin = end = first;
    }
    begin = std::min(begin, first);
    end = std::max(end, last);
  }
  file_->read_ahead(begin, end - begin);
  wanted_.clear();
  planned_bytes_ = 0;
}

const std::byte* Fetcher::find_fetched(const Piece& piece) const {
  if (fetched_.empty()) return nullptr;
  const uint64_t offset = piece.file_offset();
  // A branch-free binary search, since pieces come in random order.
  const RangeRead* read = fetched_.data();
  for (size_t count = fetched_.size(); count > 1; count -= count / 2)
    read += read[count / 2].offset <= offset ? count / 2 : 0;
  // A later fetch() may have put a short read inside a long one.
  if (offset + piece.size > read->offset + read->size && read != fetched_.data()) --read;
  const bool holds = read->offset <= offset && offset + piece.size <= read->offset + read->size;
  return holds ? read->out + (offset - read->offset) : nullptr;
}

const std::byte* Fetcher::get_uncached(const Piece& piece, ReadBuffer& buffer) {
  ++counts.misses;
  if (const std::byte* bytes = find_fetched(piece)) return bytes;
  try {
    return read_now(piece, buffer);
  } catch (const CorruptError& error) {
    fail_check(piece.value, error.what());  // the file ends too soon, or the value is not where it was
  }
}

const std::byte* Fetcher::read_now(const Piece& piece, ReadBuffer& buffer) {
  const auto& [value, section, offset, size] = piece;
  const uint64_t at = piece.file_offset();
  const bool nearby = buffer.value_offset == value.file_offset && at >= buffer.offset;
  if (nearby && at + size <= buffer.offset + buffer.size) return &buffer.bytes[at - buffer.offset];
  // Reads that move forward in small steps look like a scan, so they get a growing window.
  const bool scanning = nearby && at <= buffer.offset + buffer.size + 2 * kKiB && size <= 2 * kKiB;
  const uint64_t window = scanning ? std::clamp(4 * buffer.size, kKiB, 128 * kKiB) : 0;
  const uint64_t wanted = std::max(size, std::min(window, value.end_offset() - at));
  schedule_point("reading past the cache");
  file_->read(at, buffer.reuse(wanted));
  buffer.value_offset = value.file_offset;
  buffer.offset = at;
  buffer.size = wanted;
  load_cache(
      std::array{Wanted{at, static_cast<uint32_t>(size), cache_.admit(value, section, *file_, admission_)}});
  return buffer.bytes.data();
}

}  // namespace replaydb
