#include "table/table_builder.h"

#include "base/waiting.h"

namespace replaydb {
namespace {

constexpr uint64_t kSegmentsPerBlock = kChecked ? 4 : 256;  // on average
// A commit may merge the last few segments, so their block stays open.
constexpr size_t kUnsettledSegments = kChecked ? 1 : 16;
constexpr size_t kSegmentsPerCheck = 128;

// Multiples of the golden ratio spread evenly, however many serials a commit takes.
bool begins_block(uint64_t serial) { return serial * 0x9e3779b97f4a7c15 <= UINT64_MAX / kSegmentsPerBlock; }

// Adds to `blocks` each block of `more` that overlaps none of them. Both lists are sorted by serial.
void merge_blocks(std::vector<BlockRef>& blocks, const std::vector<BlockRef>& more) {
  std::vector<BlockRef> merged;
  auto next = blocks.begin();
  for (const BlockRef& block : more) {
    for (; next != blocks.end() && (*next)->summary().last_serial < block->summary().first_serial; ++next)
      merged.push_back(*next);
    const auto overlaps = [&](const BlockRef& other) { return other->summary().overlaps(block->summary()); };
    if ((merged.empty() || !overlaps(merged.back())) && (next == blocks.end() || !overlaps(*next)))
      merged.push_back(block);
  }
  merged.insert(merged.end(), next, blocks.end());
  blocks = std::move(merged);
}

}  // namespace

// Reads the segments that the known closed blocks do not cover, within one LMDB transaction.
class TableBuilder::Attempt {
 public:
  Attempt(TableBuilder& builder, const LmdbReader& reader, const Version& version, size_t row_bytes)
      : builder_(builder), reader_(reader), version_(version), row_bytes_(row_bytes) {}

  std::vector<BlockRef> run(const std::vector<BlockRef>& closed) {
    uint64_t serial = 0;
    for (const BlockRef& block : closed) {
      // If two blocks have adjoining seqs, no segment lies between them.
      const bool adjoins =
          !blocks_.empty() && blocks_.back()->summary().end_seq == block->summary().first_seq;
      if (!adjoins && !read_gap(serial, block->summary().first_serial)) return {};
      cut(0);
      end_block(run_.size(), TableBlock::State::closed);
      blocks_.push_back(block);
      serial = block->summary().last_serial + 1;
    }
    if (!read_gap(serial, UINT64_MAX)) return {};
    cut(kUnsettledSegments);
    end_block(run_.size(), TableBlock::State::open);
    return std::move(blocks_);
  }

 private:
  bool read_gap(uint64_t begin, uint64_t end) {
    EntryScan entries(reader_);
    return reader_.scan(Kind::segment, version_.segments.within(begin, end), [&](const LmdbValue& value) {
      if (SegmentRef segment = builder_.known(value.key.serial)) {
        if (value.key.part == 0) run_.push_back(std::move(segment));
        return true;
      }
      auto entry = entries.take(value);
      if (!entry) return true;
      if (entry->row_bytes != row_bytes_) fail<CorruptError>("a segment's entry is damaged");
      const auto segment = make_segment(std::move(*entry), value);
      segment->is_cacheable = true;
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
    for (; saved_blocks_ < blocks_.size(); ++saved_blocks_) {
      const BlockRef& block = blocks_[saved_blocks_];
      if (!block->closed()) continue;
      builder_.closed_[block->summary().first_serial] = block;
      builder_.read_.erase(builder_.read_.lower_bound(block->summary().first_serial),
                           builder_.read_.upper_bound(block->summary().last_serial));
    }
    return true;
  }

  // Ends a block before each segment that begins a new block, except among the last `unsettled` segments.
  void cut(size_t unsettled) {
    for (size_t i = 1; i + unsettled < run_.size(); ++i) {
      if (begins_block(run_[i]->serial)) end_block(std::exchange(i, 0), TableBlock::State::closed);
    }
  }

  void end_block(size_t count, TableBlock::State state) {
    if (count == 0) return;
    const auto end = run_.begin() + static_cast<ptrdiff_t>(count);
    std::vector<SegmentRef> segments(run_.begin(), end);
    run_.erase(run_.begin(), end);
    SegmentSummary summary;
    for (const SegmentRef& segment : segments) summary.append(*segment);
    summary.serials = version_.segments.within(summary.first_serial, summary.last_serial + 1);
    const bool is_next_to_go = blocks_.empty() && version_.begin_seq > 0;
    if (is_next_to_go || !summary.fits(version_) || summary.may_move) state = TableBlock::State::open;
    const auto block = std::make_shared<const TableBlock>(std::move(summary), state, builder_.table_budget_);
    if (block->has_room()) block->keep(std::move(segments));
    blocks_.push_back(block);
  }

  TableBuilder& builder_;
  const LmdbReader& reader_;
  const Version& version_;
  size_t row_bytes_;
  std::vector<BlockRef> blocks_;
  size_t saved_blocks_ = 0;
  std::vector<SegmentRef> run_;  // the segments that follow the last of blocks_
  size_t unchecked_ = 0;
};

TableBuilder::TableBuilder(const SegmentTable* earlier, std::shared_ptr<TableBudget> table_budget)
    : earlier_(earlier), table_budget_(std::move(table_budget)) {}

SegmentRef TableBuilder::known(uint64_t serial) const {
  if (const auto found = read_.find(serial); found != read_.end()) return found->second;
  const auto blocks = earlier_ != nullptr ? earlier_->blocks_from(serial) : std::span<const BlockRef>();
  const SegmentList* list = blocks.empty() ? nullptr : blocks[0]->resident();
  return list != nullptr ? list->by_serial(serial) : nullptr;
}

void TableBuilder::adopt(std::vector<TableFile::Listed> listed, const DataFile& data,
                         const Version& version) {
  std::erase_if(listed, [&](const TableFile::Listed& block) { return !block.summary.fits(version); });
  if (listed.empty()) return;
  // A copy or a compaction has the same segments in other places.
  const auto is_here = [&](const TableFile::Listed& block) {
    const RecordKey key{Kind::segment, block.summary.last_serial, 1};
    const auto bytes = data.read_lmdb([&](const LmdbReader& reader) { return reader.locate(key); });
    return bytes && bytes->offset == block.summary.last_file_offset;
  };
  if (!is_here(listed[listed.size() / 2]) || !is_here(listed.back())) return;
  for (auto& [summary, extent] : listed) {
    const auto block =
        std::make_shared<const TableBlock>(std::move(summary), TableBlock::State::closed, table_budget_);
    block->set_place({extent.offset});
    closed_.emplace(block->summary().first_serial, block);
  }
}

std::vector<BlockRef> TableBuilder::build(const LmdbReader& reader, const Version& version,
                                          size_t row_bytes) {
  const auto usable = [&](const BlockRef& block) {
    return block->closed() && block->summary().fits(version);
  };
  std::vector<BlockRef> closed;
  if (earlier_ != nullptr) std::ranges::copy_if(earlier_->blocks(), std::back_inserter(closed), usable);
  std::vector<BlockRef> more;
  for (const auto& [serial, block] : closed_) {
    if (usable(block)) more.push_back(block);
  }
  if (!more.empty()) merge_blocks(closed, more);
  // A vacuum replaces any number of the last segments, and the version's ranges of serials may still span the
  // deleted ones.
  while (!closed.empty() && !reader.locate({Kind::segment, closed.back()->summary().last_serial, 0}))
    closed.pop_back();
  return Attempt(*this, reader, version, row_bytes).run(closed);
}

}  // namespace replaydb
