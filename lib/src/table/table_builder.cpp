#include "table/table_builder.h"

#include "base/waiting.h"

namespace replaydb {
namespace {

constexpr uint64_t kSegmentsPerPage = kChecked ? 4 : 256;  // on average
// A commit may merge the last few segments, so their page stays open.
constexpr size_t kUnsettledSegments = kChecked ? 1 : 16;
constexpr size_t kSegmentsPerCheck = 128;

// Multiples of the golden ratio spread evenly, however many serials a commit takes.
bool begins_page(uint64_t serial) { return serial * 0x9e3779b97f4a7c15 <= UINT64_MAX / kSegmentsPerPage; }

// Adds those of `more` that overlap none of `pages`. Both are in order.
void merge_pages(std::vector<PageRef>& pages, const std::vector<PageRef>& more) {
  std::vector<PageRef> merged;
  auto next = pages.begin();
  for (const PageRef& page : more) {
    for (; next != pages.end() && (*next)->summary().last_serial < page->summary().first_serial; ++next)
      merged.push_back(*next);
    const auto overlaps = [&](const PageRef& other) { return other->summary().overlaps(page->summary()); };
    if ((merged.empty() || !overlaps(merged.back())) && (next == pages.end() || !overlaps(*next)))
      merged.push_back(page);
  }
  merged.insert(merged.end(), next, pages.end());
  pages = std::move(merged);
}

}  // namespace

// Reads the gaps between the closed pages, within one LMDB transaction.
class TableBuilder::Attempt {
 public:
  Attempt(TableBuilder& builder, const LmdbReader& reader, const Version& version, size_t row_bytes)
      : builder_(builder), reader_(reader), version_(version), row_bytes_(row_bytes) {}

  std::vector<PageRef> run(const std::vector<PageRef>& closed) {
    uint64_t serial = 0;
    for (const PageRef& page : closed) {
      // Between neighbours lie only the serials of other records.
      const bool adjoins = !pages_.empty() && pages_.back()->summary().end_seq == page->summary().first_seq;
      if (!adjoins && !read_gap(serial, page->summary().first_serial)) return {};
      cut(0);
      end_page(run_.size(), TablePage::State::closed);
      pages_.push_back(page);
      serial = page->summary().last_serial + 1;
    }
    if (!read_gap(serial, UINT64_MAX)) return {};
    cut(kUnsettledSegments);
    end_page(run_.size(), TablePage::State::open);
    return std::move(pages_);
  }

 private:
  bool read_gap(uint64_t begin, uint64_t end) {
    EntryScan entries(reader_);
    return reader_.scan(Kind::segment, version_.segments.within(begin, end), [&](const Stored& value) {
      if (SegmentRef segment = builder_.known(value.key.serial)) {
        if (value.key.part == 0) run_.push_back(std::move(segment));
        return true;
      }
      auto entry = entries.take(value);
      if (!entry) return true;
      if (entry->row_bytes != row_bytes_) fail<CorruptError>("a segment's entry is damaged");
      const auto segment = make_segment(std::move(*entry), value);
      segment->stays = true;
      run_.push_back(segment);
      return ++unchecked_ < kSegmentsPerCheck || save_progress();
    });
  }

  bool save_progress() {
    unchecked_ = 0;
    check_interrupt();
    if (reader_.outdated()) return false;
    for (const SegmentRef& segment : run_) builder_.read_.emplace(segment->serial, segment);
    cut(kUnsettledSegments);
    for (; saved_pages_ < pages_.size(); ++saved_pages_) {
      const PageRef& page = pages_[saved_pages_];
      if (!page->closed()) continue;
      builder_.closed_[page->summary().first_serial] = page;
      builder_.read_.erase(builder_.read_.lower_bound(page->summary().first_serial),
                           builder_.read_.upper_bound(page->summary().last_serial));
    }
    return true;
  }

  // Ends a page before each segment that begins one and has that many after it.
  void cut(size_t unsettled) {
    for (size_t i = 1; i + unsettled < run_.size(); ++i) {
      if (begins_page(run_[i]->serial)) end_page(std::exchange(i, 0), TablePage::State::closed);
    }
  }

  void end_page(size_t count, TablePage::State state) {
    if (count == 0) return;
    const auto end = run_.begin() + static_cast<ptrdiff_t>(count);
    std::vector<SegmentRef> segments(run_.begin(), end);
    run_.erase(run_.begin(), end);
    SegmentSummary summary;
    for (const SegmentRef& segment : segments) summary.append(*segment);
    summary.serials = version_.segments.within(summary.first_serial, summary.last_serial + 1);
    const bool is_next_to_go = pages_.empty() && version_.begin_seq > 0;
    if (is_next_to_go || !summary.fits(version_) || summary.may_move) state = TablePage::State::open;
    const auto page = std::make_shared<const TablePage>(std::move(summary), state, builder_.allowance_);
    if (page->has_room()) page->keep(std::move(segments));
    pages_.push_back(page);
  }

  TableBuilder& builder_;
  const LmdbReader& reader_;
  const Version& version_;
  size_t row_bytes_;
  std::vector<PageRef> pages_;
  size_t saved_pages_ = 0;
  std::vector<SegmentRef> run_;  // after the last of the pages
  size_t unchecked_ = 0;
};

TableBuilder::TableBuilder(const SegmentTable* earlier, std::shared_ptr<TableAllowance> allowance)
    : earlier_(earlier), allowance_(std::move(allowance)) {}

SegmentRef TableBuilder::known(uint64_t serial) const {
  if (const auto found = read_.find(serial); found != read_.end()) return found->second;
  const auto pages = earlier_ != nullptr ? earlier_->pages_from(serial) : std::span<const PageRef>();
  const SegmentList* list = pages.empty() ? nullptr : pages[0]->resident();
  return list != nullptr ? list->by_serial(serial) : nullptr;
}

void TableBuilder::adopt(std::vector<TableFile::Listed> listed, const DataFile& data,
                         const Version& version) {
  std::erase_if(listed, [&](const TableFile::Listed& page) { return !page.summary.fits(version); });
  if (listed.empty()) return;
  // A copy or a compaction has the same segments in other places.
  const auto is_here = [&](const TableFile::Listed& page) {
    const RecordKey key{Kind::segment, page.summary.last_serial, 1};
    const auto bytes = data.read_lmdb([&](const LmdbReader& reader) { return reader.locate(key); });
    return bytes && bytes->offset == page.summary.last_file_offset;
  };
  if (!is_here(listed[listed.size() / 2]) || !is_here(listed.back())) return;
  for (auto& [summary, extent] : listed) {
    const auto page =
        std::make_shared<const TablePage>(std::move(summary), TablePage::State::closed, allowance_);
    page->set_place({extent.offset});
    closed_.emplace(page->summary().first_serial, page);
  }
}

std::vector<PageRef> TableBuilder::build(const LmdbReader& reader, const Version& version, size_t row_bytes) {
  const auto usable = [&](const PageRef& page) { return page->closed() && page->summary().fits(version); };
  std::vector<PageRef> closed;
  if (earlier_ != nullptr) std::ranges::copy_if(earlier_->pages(), std::back_inserter(closed), usable);
  std::vector<PageRef> more;
  for (const auto& [serial, page] : closed_) {
    if (usable(page)) more.push_back(page);
  }
  if (!more.empty()) merge_pages(closed, more);
  // Thinning replaces any number of the last segments, and the version's ranges may go on spanning those.
  while (!closed.empty() && !reader.locate({Kind::segment, closed.back()->summary().last_serial, 0}))
    closed.pop_back();
  return Attempt(*this, reader, version, row_bytes).run(closed);
}

}  // namespace replaydb
