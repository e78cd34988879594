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
      blocks_(new std::atomic<Block>[size / kBlockBytes + 1]()),
      missing_(round_up(size, kBlockBytes) / kBlockBytes) {
  account_ += pages_.size();
}

Region::~Region() { account_ -= pages_.size(); }

bool Region::fill(const File& file, uint64_t file_offset, size_t offset, size_t size) {
  for (size_t block = offset / kBlockBytes; block * kBlockBytes < offset + size; ++block) {
    if (Block was = Block::empty; !blocks_[block].compare_exchange_strong(was, Block::filling)) {
      if (was == Block::filled) continue;
      return false;
    }
    schedule_point("filling the cache");
    const size_t at = block * kBlockBytes;
    try {
      file.read(file_offset + at, {pages_.data() + at, std::min(kBlockBytes, size_ - at)});
    } catch (...) {
      blocks_[block] = Block::empty;
      throw;
    }
    blocks_[block] = Block::filled;
    --missing_;
  }
  return true;
}

void Region::fill(std::span<const ByteSpan> all) {
  join_bytes(pages_.data(), all);
  missing_ = 0;
}

Region* Cache::admit(const Segment& segment, Section section) {
  auto& slot = segment.cached[static_cast<size_t>(section)];
  if (Region* region = slot.load()) return region;
  if (!segment.stays) return nullptr;
  const size_t size = section_bytes(segment, section);
  if (!has_room(size)) {
    if (section == Section::rows)
      refused_rows_bytes_.store(std::max<uint64_t>(size, kMiB), std::memory_order_relaxed);
    return nullptr;
  }
  const Lock lock(mutex_);
  if (slot.load() == nullptr && has_room(size))
    attach(segment, section, std::make_unique<Region>(size, used_));
  return slot;
}

void Cache::attach(const Segment& segment, Section section, std::unique_ptr<Region> region) {
  const auto index = static_cast<size_t>(section);
  if (admitted_[index].size() >= tidy_at_[index]) {
    std::erase_if(admitted_[index], [](const auto& admitted) { return admitted.expired(); });
    tidy_at_[index] = 2 * admitted_[index].size() + 16;
  }
  admitted_[index].push_back(segment.weak_from_this());
  segment.cached[index] = region.release();
}

const std::byte* Cache::miss(const File& file, const Segment& segment, Section section, size_t offset,
                             size_t size, ReadBuffer& buffer) {
  ++buffer.misses;
  try {
    return read(file, segment, section, offset, size, buffer);
  } catch (const CorruptError& error) {
    fail_segment(segment, error.what());  // the file ends too soon, or the segment is not where it was
  }
}

const std::byte* Cache::read(const File& file, const Segment& segment, Section section, size_t offset,
                             size_t size, ReadBuffer& buffer) {
  const uint64_t start = section_start(segment, section);
  Region* region = admit(segment, section);
  if (region != nullptr && region->fill(file, segment.file_offset + start, offset, size))
    return region->data() + offset;
  const uint64_t at = segment.file_offset + start + offset;
  const bool nearby = buffer.salt == segment.salt && at >= buffer.offset;
  if (nearby && at + size <= buffer.offset + buffer.size) return &buffer.bytes[at - buffer.offset];
  // Reads that move forward in small steps get a window that grows, as a scan wants.
  const bool scanning = nearby && at <= buffer.offset + buffer.size + 2 * kKiB && size <= 2 * kKiB;
  const uint64_t window = scanning ? std::clamp(4 * buffer.size, kKiB, 128 * kKiB) : 0;
  const uint64_t wanted = std::max(size, std::min(window, segment.used_bytes() - start - offset));
  buffer.size = 0;
  if (buffer.bytes.size() < wanted) buffer.bytes.resize(wanted);
  schedule_point("reading past the cache");
  file.read(at, std::span(buffer.bytes).first(wanted));
  buffer.salt = segment.salt;
  buffer.offset = at;
  buffer.size = wanted;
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

std::unique_ptr<Region> Cache::warm(std::span<const ByteSpan> pieces) {
  const size_t size = total_size(pieces);
  std::unique_ptr<Region> region;
  {
    const Lock lock(mutex_);
    if (size == 0 || !has_room(size)) return nullptr;
    region = std::make_unique<Region>(size, used_);
  }
  region->fill(pieces);
  return region;
}

void Cache::adopt(const Segment& segment, Section section, std::unique_ptr<Region> warmed) {
  const Lock lock(mutex_);
  if (warmed && segment.stays && segment.cached[static_cast<size_t>(section)] == nullptr)
    attach(segment, section, std::move(warmed));
}

void Cache::fit(uint64_t limit) {
  limit_.store(limit, std::memory_order_relaxed);
  if (refused_rows_bytes_.load(std::memory_order_relaxed) == 0 && used_ <= limit) return;
  const Lock lock(mutex_);
  drop_until(Section::heap, limit - std::min(limit, 2 * refused_rows_bytes_.exchange(0)));
  drop_until(Section::rows, limit);
  free_unseen();
}

void Cache::drop_until(Section section, uint64_t bytes) {
  auto& admitted = admitted_[static_cast<size_t>(section)];
  for (; !admitted.empty() && used_ - dropped_bytes_ > bytes; admitted.pop_front()) {
    const SegmentRef segment = admitted.front().lock();
    if (!segment) continue;
    Dropped& dropped = dropped_.emplace_back(Dropped{nullptr, last_visit_});
    dropped.region.reset(segment->cached[static_cast<size_t>(section)].exchange(nullptr));
    dropped_bytes_ += dropped.region->memory_bytes();
  }
}

void Cache::free_unseen() {
  for (; !dropped_.empty() && (visits_.empty() || dropped_.front().last_visit < visits_[0]);
       dropped_.pop_front())
    dropped_bytes_ -= dropped_.front().region->memory_bytes();
}

Cache::Visit::Visit(Cache& cache) : cache_(cache) {
  const Lock lock(cache.mutex_);
  number_ = cache.visits_.emplace_back(++cache.last_visit_);
}

Cache::Visit::~Visit() {
  const Lock lock(cache_.mutex_);
  std::erase(cache_.visits_, number_);
  cache_.free_unseen();
}

}  // namespace replaydb
