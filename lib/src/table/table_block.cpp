#include "table/table_block.h"

namespace replaydb {

SegmentRef SegmentList::by_serial(uint64_t serial) const {
  const auto found = std::ranges::lower_bound(segments_, serial, {},
                                              [](const SegmentRef& segment) { return segment->serial; });
  return found != segments_.end() && (*found)->serial == serial ? *found : nullptr;
}

TableBlock::~TableBlock() {
  if (resident() != nullptr) table_budget_->used_bytes -= summary_.list_bytes;
  delete resident();
}

const SegmentList& TableBlock::keep(std::vector<SegmentRef> segments) const {
  auto list = std::make_unique<const SegmentList>(std::move(segments));
  const SegmentList* first = nullptr;
  if (!list_.compare_exchange_strong(first, list.get())) return *first;
  table_budget_->used_bytes += summary_.list_bytes;
  return *list.release();
}

}  // namespace replaydb
