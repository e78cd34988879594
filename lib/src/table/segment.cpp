#include "table/segment.h"

#include "fetch/cache.h"

namespace replaydb {

Segment::~Segment() {
  for (const auto& region : cached) delete region.load();
}

void fail_segment(const Segment& segment, std::string_view what) {
  throw SegmentError(
      fmt::format("{} {}: {}", segment.is_overlay ? "overlay" : "segment", segment.serial, what), segment);
}

std::shared_ptr<Segment> make_segment(SegmentEntry entry, const Stored& bytes) {
  auto segment = std::make_shared<Segment>(std::move(entry), bytes.offset);
  segment->may_move = !bytes.has_own_pages;
  return segment;
}

}  // namespace replaydb
