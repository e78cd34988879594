#include "read/cache.h"

#include <algorithm>

namespace replaydb {
namespace {

uint64_t section_start(const Segment& segment, Section section) {
  return section == Section::rows ? 0 : segment.heap_offset();
}

size_t section_bytes(const Segment& segment, Section section) {
  return section == Section::rows ? segment.heap_offset() : segment.heap_bytes;
}

}  // namespace

Region::Region(size_t size, std::atomic<uint64_t>& account)
    : pages_(size),
      size_(size),
      account_(account),
      filled_(new std::atomic<bool>[size / kBlockBytes + 1]()),
      missing_(round_up(size, kBlockBytes) / kBlockBytes) {
  account_ += pages_.size();
}

Region::~Region() { account_ -= pages_.size(); }

void Region::fill(const File& file, uint64_t file_offset, size_t offset, size_t size) {
  const std::lock_guard lock(filling_);
  for (size_t block = offset / kBlockBytes; block * kBlockBytes < offset + size; ++block) {
    if (filled_[block]) continue;
    const size_t at = block * kBlockBytes;
    file.read(file_offset + at, {pages_.data() + at, std::min(kBlockBytes, size_ - at)});
    filled_[block] = true;
    --missing_;
  }
}

void Region::fill(std::span<const ByteSpan> all) {
  join_bytes(pages_.data(), all);
  missing_ = 0;
}

Region* Cache::admit(const Segment& segment, Section section) {
  auto& slot = segment.cached[static_cast<size_t>(section)];
  if (Region* region = slot.load()) return region;
  const size_t size = section_bytes(segment, section);
  if (!has_room(size)) {
    if (section == Section::rows)
      refused_rows_bytes_.store(std::max<uint64_t>(size, kMiB), std::memory_order_relaxed);
    return nullptr;
  }
  const std::lock_guard lock(admitting_);
  if (slot.load() == nullptr && has_room(size)) slot = new Region(size, used_[static_cast<size_t>(section)]);
  return slot;
}

const std::byte* Cache::miss(const File& file, const Segment& segment, Section section, size_t offset,
                             size_t size, ReadBuffer& buffer) {
  ++buffer.misses;
  const uint64_t start = section_start(segment, section);
  if (Region* region = admit(segment, section)) {
    region->fill(file, segment.file_offset + start, offset, size);
    return region->data() + offset;
  }
  const uint64_t at = start + offset;
  const bool nearby = buffer.segment == &segment && buffer.salt == segment.salt && at >= buffer.offset;
  if (nearby && at + size <= buffer.offset + buffer.size) return &buffer.bytes[at - buffer.offset];
  // Reads that move forward in small steps get a window that grows, as a scan wants.
  const bool scanning = nearby && at <= buffer.offset + buffer.size + 2 * kKiB && size <= 2 * kKiB;
  const uint64_t window = scanning ? std::clamp(4 * buffer.size, kKiB, 128 * kKiB) : 0;
  buffer.segment = nullptr;
  buffer.size = std::max(size, std::min(window, segment.used_bytes() - at));
  if (buffer.bytes.size() < buffer.size) buffer.bytes.resize(buffer.size);
  file.read(segment.file_offset + at, std::span(buffer.bytes).first(buffer.size));
  buffer.segment = &segment;
  buffer.salt = segment.salt;
  buffer.offset = at;
  return buffer.bytes.data();
}

Cache::Extent Cache::extent(const Segment& segment, Section section, size_t offset, size_t size) {
  if (peek(segment, section, offset, size) != nullptr) return {};
  if (admit(segment, section) != nullptr) {
    const size_t end =
        std::min(round_up(offset + size, Region::kBlockBytes), section_bytes(segment, section));
    offset -= offset % Region::kBlockBytes;
    size = end - offset;
  }
  return {segment.file_offset + section_start(segment, section) + offset, size};
}

std::unique_ptr<Region> Cache::warm(Section section, std::span<const ByteSpan> pieces) {
  const size_t size = total_size(pieces);
  std::unique_ptr<Region> region;
  {
    const std::lock_guard lock(admitting_);
    if (size == 0 || !has_room(size)) return nullptr;
    region = std::make_unique<Region>(size, used_[static_cast<size_t>(section)]);
  }
  region->fill(pieces);
  return region;
}

void Cache::fit(uint64_t limit, const std::vector<std::unique_ptr<Segment>>& segments) {
  limit_.store(limit, std::memory_order_relaxed);
  const uint64_t for_rows = refused_rows_bytes_.load(std::memory_order_relaxed);
  if (for_rows == 0 && bytes() <= limit) return;
  refused_rows_bytes_ = 0;
  for (const auto& segment : segments) {
    if (used_[1] == 0 || bytes() + 2 * for_rows <= limit) break;
    segment->drop(Section::heap);
  }
  for (const auto& segment : segments) {
    if (used_[0] == 0 || bytes() <= limit) break;
    segment->drop(Section::rows);
  }
}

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
