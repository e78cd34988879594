#include "table/segment_table.h"

namespace replaydb {

SegmentTable::SegmentTable(std::vector<PageRef> pages, std::shared_ptr<const DataFile> data,
                           uint64_t transaction, std::shared_ptr<const TableFile> index)
    : pages_(std::move(pages)),
      keys_(pages_.size(), [&](size_t i) -> const SegmentSummary& { return pages_[i]->summary(); }),
      by_seq_(keys_[Lookup::seq].keys),
      data_(std::move(data)),
      transaction_(transaction),
      index_(std::move(index)) {
  for (uint64_t serial = 0; const PageRef& page : pages_) {
    const SegmentSummary& summary = page->summary();
    invariant(std::exchange(serial, summary.last_serial + 1) <= summary.first_serial, "pages are in order");
    disk_bytes_ += summary.disk_bytes;
    segments_ += summary.segments();
    longest_page_ = std::max(longest_page_, summary.segments());
    summary_bytes_ += summary.memory_bytes() + 128;
    may_move_ |= summary.may_move;
  }
}

bool SegmentTable::adds_up_to(const Version& version) const {
  uint64_t digest = 0;
  uint64_t covered = version.begin_seq;
  for (const PageRef& page : pages_) {
    digest ^= page->summary().digest;
    if (page->summary().gapless_from_seq <= covered) covered = std::max(covered, page->summary().end_seq);
  }
  return digest == version.digest && covered == version.end_seq;
}

std::span<const PageRef> SegmentTable::pages_from(uint64_t serial) const {
  const auto last_serial = [](const PageRef& page) { return page->summary().last_serial; };
  return {std::ranges::lower_bound(pages_, serial, {}, last_serial), pages_.end()};
}

std::shared_ptr<const SegmentList> SegmentTable::open(const TablePage& page) const {
  const auto borrowed = [](const SegmentList& list) {
    return std::shared_ptr<const SegmentList>(std::shared_ptr<void>(), &list);
  };
  if (const SegmentList* list = page.resident()) return borrowed(*list);
  std::vector<std::shared_ptr<Segment>> segments;
  if (const TablePage::Place place = page.place(); place.readable()) {
    segments = index_->read_page(page.summary(), place.offset);
    if (segments.empty()) page.set_place({place.offset, true});
  }
  if (segments.empty()) segments = read_from_lmdb(page.summary());
  const bool stays = page.has_room();
  for (const auto& segment : segments) segment->stays = stays;
  std::vector<SegmentRef> read(segments.begin(), segments.end());
  return stays ? borrowed(page.keep(std::move(read))) : std::make_shared<const SegmentList>(std::move(read));
}

std::vector<std::shared_ptr<Segment>> SegmentTable::read_from_lmdb(const SegmentSummary& page) const {
  return data_->read_lmdb([&](const LmdbReader& reader) {
    std::vector<std::shared_ptr<Segment>> segments;
    uint64_t digest = 0;
    reader.scan_segments(page.serials, [&](SegmentEntry entry, const Stored& bytes) {
      digest ^= entry.salt;
      segments.push_back(make_segment(std::move(entry), bytes));
      return true;
    });
    if ((digest == page.digest && segments.size() == page.segments()) || reader.outdated()) return segments;
    if (reader.transaction() != transaction_) throw StaleView{};
    fail<CorruptError>("the table of segments is incomplete");
  });
}

SegmentRef SegmentTable::by_serial(uint64_t serial) const {
  const auto pages = pages_from(serial);
  if (pages.empty() || !pages[0]->summary().serials.contains(serial)) return nullptr;
  return open(*pages[0])->by_serial(serial);
}

SegmentRef SegmentTable::read_segment(const TablePage& page, Lookup by, uint64_t key) const {
  const TablePage::Place place = page.place();
  if (!place.readable()) return nullptr;
  SegmentRef segment = index_->read_segment(page.summary(), place.offset, by, key);
  if (!segment) page.set_place({place.offset, true});
  return segment;
}

}  // namespace replaydb
