#include "fetch/fetcher.h"

namespace replaydb {
namespace {

// Copying this much costs less than another read.
constexpr size_t kLongestGap = kKiB;

}  // namespace

void Fetcher::use(const File* file) {
  file_ = file;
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
                     static_cast<uint32_t>(piece.offset), cache_.admit(piece.value, piece.section)});
  planned_bytes_ += piece.size;
  return true;
}

// Plans to read the piece's blocks into the cache. Returns false if another thread is filling one of them.
bool Fetcher::plan_fill(const Wanted& wanted) {
  Region& region = *wanted.region;
  const uint64_t region_offset = wanted.offset - wanted.in_region;
  bool claimed = false;
  for (size_t block = wanted.in_region / Region::kBlockBytes;
       block * Region::kBlockBytes < wanted.in_region + wanted.size; ++block) {
    const bool planned = !fills_.empty() && fills_.back().region == &region && fills_.back().block >= block;
    if (planned || region.has(block * Region::kBlockBytes, 1)) continue;
    if (!region.claim(block)) return false;
    const std::span<std::byte> out = region.block_bytes(block);
    reads_.push_back(
        {region_offset + block * Region::kBlockBytes, out.data(), static_cast<uint32_t>(out.size())});
    fills_.push_back({&region, block});
    claimed = true;
  }
  counts.misses += claimed ? 1 : 0;
  return true;
}

void Fetcher::plan_read(const Wanted& wanted) {
  const bool follows_read = !fills_.empty() && fills_.back().region == nullptr;
  const uint64_t last_end = follows_read ? reads_.back().offset + reads_.back().size : 0;
  const bool joins = follows_read && wanted.offset <= last_end + kLongestGap;
  const uint64_t more = joins ? std::max(wanted.offset + wanted.size, last_end) - last_end : wanted.size;
  if (arena_used_ + more > kArenaBytes) return;
  if (!joins) {
    reads_.push_back({wanted.offset, arena_.data() + arena_used_, 0});
    fills_.push_back({nullptr, 0});
  }
  reads_.back().size += more;
  arena_used_ += more;
}

void Fetcher::fetch() {
  if (wanted_.empty()) return;
  if (arena_.size() == 0) arena_ = Pages(kArenaBytes);
  std::ranges::sort(wanted_, {}, &Wanted::offset);
  // Every claimed block must reach end_claim(), so all memory is reserved before the first claim.
  const size_t most_reads = 2 * wanted_.size() + planned_bytes_ / Region::kBlockBytes + wanted_.size();
  reads_.clear();
  fills_.clear();
  reads_.reserve(most_reads);
  fills_.reserve(most_reads);
  fetched_.reserve(fetched_.size() + wanted_.size());
  for (const Wanted& wanted : wanted_) {
    if (wanted.region == nullptr || !plan_fill(wanted)) plan_read(wanted);
  }
  wanted_.clear();
  planned_bytes_ = 0;
  schedule_point("fetching a plan");
  reader_.read(*file_, reads_);
  const bool has_earlier = !fetched_.empty();
  for (size_t i = 0; i < reads_.size(); ++i) {
    const bool whole = reads_[i].done == reads_[i].size;
    if (fills_[i].region != nullptr) {
      fills_[i].region->end_claim(fills_[i].block, whole);
    } else if (whole) {
      fetched_.push_back(reads_[i]);
    }
  }
  if (has_earlier) std::ranges::sort(fetched_, {}, &RangeRead::offset);
}

void Fetcher::read_ahead() {
  uint64_t begin = 0;
  uint64_t end = 0;
  // The pieces stay unsorted, so that the disk gets them in the order in which they will be needed.
  for (const Wanted& wanted : wanted_) {
    uint64_t first = wanted.offset;
    uint64_t last = wanted.offset + wanted.size;
    if (wanted.region != nullptr) {
      const uint64_t region_offset = wanted.offset - wanted.in_region;
      first -= wanted.in_region % Region::kBlockBytes;
      last = region_offset + round_up(last - region_offset, Region::kBlockBytes);
    }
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
  Region* region = cache_.admit(value, section);
  if (region != nullptr && region->fill(*file_, at - offset, offset, size)) return region->data() + offset;
  const bool nearby = buffer.value_offset == value.file_offset && at >= buffer.offset;
  if (nearby && at + size <= buffer.offset + buffer.size) return &buffer.bytes[at - buffer.offset];
  // Reads that move forward in small steps look like a scan, so they get a growing window.
  const bool scanning = nearby && at <= buffer.offset + buffer.size + 2 * kKiB && size <= 2 * kKiB;
  const uint64_t window = scanning ? std::clamp(4 * buffer.size, kKiB, 128 * kKiB) : 0;
  const uint64_t wanted = std::max(size, std::min(window, value.end_offset() - at));
  buffer.size = 0;
  if (buffer.bytes.size() < wanted) buffer.bytes.resize(wanted);
  schedule_point("reading past the cache");
  file_->read(at, std::span(buffer.bytes).first(wanted));
  buffer.value_offset = value.file_offset;
  buffer.offset = at;
  buffer.size = wanted;
  return buffer.bytes.data();
}

}  // namespace replaydb
