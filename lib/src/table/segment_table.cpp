#include "table/segment_table.h"

#include <ranges>

#include "base/invariant.h"

namespace replaydb {
namespace {

// Lookups pick a block by its summary, which may come from the shared index, and rely on finding their key in
// its segments.
bool matches(const SegmentSummary& summary, const std::vector<std::shared_ptr<Segment>>& segments) {
  const auto encode_keys = [](const SegmentSummary& of) {
    RecordWriter writer;
    writer(of.digest, of.first_serial, of.last_serial, of.first_seq, of.gapless_from_seq, of.end_seq, of.keys,
           of.ids, of.heap);
    return std::move(writer).seal();
  };
  SegmentSummary sum;
  for (const auto& segment : segments) sum.append(*segment);
  return !segments.empty() && encode_keys(sum) == encode_keys(summary);
}

}  // namespace

SegmentTable::SegmentTable(std::vector<BlockRef> blocks, std::shared_ptr<const DataFile> data,
                           uint64_t transaction, std::shared_ptr<const TableFile> index)
    : blocks_(std::move(blocks)),
      keys_(blocks_.size(), [&](size_t i) -> const SegmentSummary& { return blocks_[i]->summary(); }),
      by_seq_(keys_[Lookup::seq].keys),
      data_(std::move(data)),
      transaction_(transaction),
      index_(std::move(index)) {
  uint64_t kept_bytes = 0;
  for (uint64_t serial = 0; const BlockRef& block : blocks_) {
    const SegmentSummary& summary = block->summary();
    invariant(std::exchange(serial, summary.last_serial + 1) <= summary.first_serial,
              "table blocks are in order");
    disk_bytes_ += summary.disk_bytes;
    segments_ += summary.segments();
    longest_block_ = std::max(longest_block_, summary.segments());
    summary_bytes_ += summary.memory_bytes() + 128;
    may_move_ |= summary.may_move;
    kept_bytes += block->closed() ? 0 : summary.list_bytes;
  }
  for (const BlockRef& block : blocks_ | std::views::reverse) {
    kept_bytes += block->closed() ? block->summary().list_bytes : 0;
    if (kept_bytes <= block->budget_bytes()) continue;
    first_kept_serial_ = block->summary().last_serial + 1;
    break;
  }
}

bool SegmentTable::adds_up_to(const Version& version) const {
  uint64_t digest = 0;
  uint64_t covered = version.begin_seq;
  if (!std::ranges::is_sorted(blocks_, {}, [](const BlockRef& block) { return block->summary().first_seq; }))
    return false;
  for (const BlockRef& block : blocks_) {
    digest ^= block->summary().digest;
    if (block->summary().gapless_from_seq <= covered) covered = std::max(covered, block->summary().end_seq);
  }
  return digest == version.digest && covered == version.end_seq;
}

std::span<const BlockRef> SegmentTable::blocks_from(uint64_t serial) const {
  const auto last_serial = [](const BlockRef& block) { return block->summary().last_serial; };
  return {std::ranges::lower_bound(blocks_, serial, {}, last_serial), blocks_.end()};
}

std::shared_ptr<const SegmentList> SegmentTable::open(const TableBlock& block) const {
  const auto borrowed = [](const SegmentList& list) {
    return std::shared_ptr<const SegmentList>(std::shared_ptr<void>(), &list);
  };
  if (const SegmentList* list = block.resident()) return borrowed(*list);
  std::vector<std::shared_ptr<Segment>> segments;
  if (const TableBlock::Place place = block.place(); place.readable()) {
    segments = index_->read_block(block.summary(), place.offset);
    if (!matches(block.summary(), segments)) segments.clear();
    if (segments.empty()) block.set_place({place.offset, true});
  }
  if (segments.empty()) segments = read_from_lmdb(block.summary());
  const bool is_cacheable = would_keep(block);
  for (const auto& segment : segments) segment->is_cacheable = is_cacheable;
  std::vector<SegmentRef> read(segments.begin(), segments.end());
  return is_cacheable ? borrowed(block.keep(std::move(read)))
                      : std::make_shared<const SegmentList>(std::move(read));
}

std::vector<std::shared_ptr<Segment>> SegmentTable::read_from_lmdb(const SegmentSummary& block) const {
  return data_->read_lmdb([&](const LmdbReader& reader) {
    std::vector<std::shared_ptr<Segment>> segments;
    reader.scan_segments(block.serials, [&](SegmentEntry entry, const LmdbValue& bytes) {
      segments.push_back(make_segment(std::move(entry), bytes));
      return true;
    });
    if (matches(block, segments) || reader.outdated()) return segments;
    if (reader.transaction() != transaction_) throw StaleSnapshot{};
    fail<CorruptError>("the table of segments is incomplete");
  });
}

SegmentRef SegmentTable::by_serial(uint64_t serial) const {
  const auto blocks = blocks_from(serial);
  if (blocks.empty() || !blocks[0]->summary().serials.contains(serial)) return nullptr;
  return open(*blocks[0])->by_serial(serial);
}

SegmentRef SegmentTable::read_segment(const TableBlock& block, Lookup by, uint64_t key) const {
  const TableBlock::Place place = block.place();
  return place.readable() ? index_->read_segment(block.summary(), place.offset, by, key) : nullptr;
}

}  // namespace replaydb
