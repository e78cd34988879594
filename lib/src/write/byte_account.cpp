#include "write/byte_account.h"

#include <numeric>

#include "base/waiting.h"

namespace replaydb {
namespace {

// An overlay's line has up to 32 cells, so a cell costs a whole number of 32nds of a byte, called shares.
constexpr uint64_t kSharesPerByte = 32;

uint64_t scaled(uint64_t amount, uint64_t by, uint64_t over) {
  return static_cast<uint64_t>(static_cast<__uint128_t>(amount) * by / over);
}

// A cell in the journal costs what it will cost in an overlay, so that a fold evicts nothing.
uint64_t shares_of_cell(const OverlayShape& shape) {
  return shape.line_bytes * kSharesPerByte >> shape.line_bits;
}

bool has_line(const Snapshot& snapshot, size_t column, uint64_t seq) {
  const OverlayRun* run = snapshot.changes().overlays->of(column);
  const Overlay* overlay = run != nullptr ? run->overlay_of(seq) : nullptr;
  return overlay != nullptr && run->shape.line_of(seq) < overlay->lines;
}

std::vector<uint64_t> cell_shares_by_column(const Snapshot& snapshot, uint64_t begin_seq) {
  std::vector<uint64_t> cells(snapshot.schema()->columns.size());
  const Overlays& overlays = *snapshot.changes().overlays;
  for (const OverlayRef& overlay : overlays.by_serial) {
    const size_t column = overlay->column;
    const uint64_t end_seq = std::min(overlays.end_of_lines(*overlay), snapshot.committed_end_seq());
    cells[column] += end_seq - std::min(end_seq, std::max(overlay->first_seq, begin_seq));
  }
  const Journal& journal = snapshot.changes().journal;
  for (size_t index = 0; index < journal.cells; ++index) {
    const auto [column, seq, cell] = (*journal.table)[index];
    if (seq >= begin_seq && !has_line(snapshot, column, seq) && !snapshot.dropped().contains(seq) &&
        journal.find(column, seq) == cell.data())
      ++cells[column];
  }
  for (const ColumnSpec& column : snapshot.schema()->columns) {
    if (cells[column.index] > 0) cells[column.index] *= shares_of_cell(OverlayShape(cell_bytes(column)));
  }
  return cells;
}

uint64_t cell_shares(const Snapshot& snapshot, uint64_t begin_seq) {
  if (!snapshot.version().changes.has_updates()) return 0;
  const std::vector<uint64_t> shares = cell_shares_by_column(snapshot, begin_seq);
  return std::reduce(shares.begin(), shares.end());
}

uint64_t committed_bytes_from(const Snapshot& snapshot, uint64_t seq) {
  return SegmentBytes(LiveSegments(snapshot.table()), snapshot.dropped()).from(seq) +
         cell_shares(snapshot, seq) / kSharesPerByte + snapshot.version().changes[Kind::pack].bytes;
}

}  // namespace

SegmentBytes::SegmentBytes(LiveSegments segments, StepSet dropped)
    : rest_(std::move(segments)), dropped_(std::move(dropped)) {
  for (const LiveSegments::Run& run : rest_.runs_) rest_bytes_ += run.disk_bytes();
}

void SegmentBytes::move_to(uint64_t seq) {
  auto& runs = rest_.runs_;
  while (!runs.empty() && (runs.front().block != nullptr || runs.front().segment->end_of_rows() <= seq)) {
    if (runs.front().block != nullptr && runs.front().end_seq() > seq) {
      rest_.split(0);
      continue;
    }
    for (const HeapSpan& span : runs.front().heap()) borrowed_.add(SerialSet::between(span.begin, span.end));
    rest_bytes_ -= runs.front().disk_bytes();
    runs.pop_front();
  }
  borrowed_ = rest_.needed_among(borrowed_, 0);
  head_bytes_ = runs.empty() ? 0 : runs.front().disk_bytes();
  head_end_seq_ = runs.empty() ? UINT64_MAX : runs.front().segment->end_of_rows();
  is_head_vacuumed_ =
      !runs.empty() && (runs.front().segment->vacuumed_rows > 0 || !runs.front().segment->holes.empty());
  head_steps_ = runs.empty() ? 1 : std::max<uint64_t>(head_steps_from(runs.front().segment->first_seq), 1);
}

uint64_t SegmentBytes::head_steps_from(uint64_t seq) const {
  return head_end_seq_ - seq - (is_head_vacuumed_ ? dropped_.count(seq, head_end_seq_) : 0);
}

uint64_t SegmentBytes::from(uint64_t seq) {
  if (seq >= head_end_seq_) move_to(seq);
  if (rest_.runs_.empty()) return 0;
  const uint64_t steps = std::min(head_steps_from(seq), head_steps_);
  return rest_bytes_ - head_bytes_ + scaled(head_bytes_ + borrowed_.size(), steps, head_steps_);
}

uint64_t SegmentBytes::first_within(uint64_t limit, uint64_t seq, uint64_t last) {
  // A table block that must be evicted whole is skipped without reading its segments.
  uint64_t later = rest_bytes_;
  for (const LiveSegments::Run& run : rest_.runs_) {
    if ((later -= run.disk_bytes()) <= limit) break;
    seq = std::max(seq, run.end_seq());
  }
  while (seq < last && from(seq) > limit) {
    const uint64_t room = limit - std::min(limit, rest_bytes_ - head_bytes_);
    const uint64_t steps = scaled(room, head_steps_, head_bytes_ + borrowed_.size());
    seq = steps > 0 && is_head_vacuumed_ ? first_kept(dropped_, seq, head_end_seq_, steps)
                                         : head_end_seq_ - steps;
  }
  return std::min(seq, last);
}

std::vector<uint64_t> cell_bytes_by_column(const Snapshot& snapshot) {
  std::vector<uint64_t> bytes = cell_shares_by_column(snapshot, snapshot.begin_seq());
  for (uint64_t& shares : bytes) shares /= kSharesPerByte;
  return bytes;
}

uint64_t live_bytes(const Snapshot& snapshot) {
  uint64_t bytes = committed_bytes_from(snapshot, snapshot.begin_seq());
  for (const Segment& write_buffer : snapshot.buffered_segments())
    bytes += snapshot.live_share(write_buffer, write_buffer.used_bytes());
  return bytes;
}

uint64_t committed_live_bytes(const Snapshot& snapshot) {
  return committed_bytes_from(snapshot, snapshot.version().begin_seq);
}

EvictionPlan::EvictionPlan(Rows& rows)
    : rows_(rows),
      snapshot_(rows.snapshot()),
      segments_(LiveSegments(snapshot_.table()), snapshot_.dropped()),
      begin_seq_(snapshot_.version().begin_seq),
      cell_shares_(cell_shares(snapshot_, begin_seq_)),
      pack_bytes_(snapshot_.version().changes[Kind::pack].bytes) {
  for (const ColumnSpec& column : snapshot_.schema()->columns) {
    if (snapshot_.is_updated(column)) updated_.emplace_back(&column, OverlayShape(cell_bytes(column)));
  }
}

uint64_t EvictionPlan::update_bytes() const { return cell_shares_ / kSharesPerByte + pack_bytes_; }

void EvictionPlan::count_survivors(uint64_t pack, bool unless_whole) {
  if (packs_.contains(pack)) return;
  const auto stored =
      unless_damaged([&] { return read_pack(snapshot_.changes(), pack); }).value_or(std::nullopt);
  Survivors survivors;
  if (stored) {
    bool is_whole = true;
    for (uint32_t counted = 0; const PackRow& row : stored->rows) {
      if (row.seq < begin_seq_ || snapshot_.dropped().contains(row.seq)) {
        is_whole = false;
        continue;
      }
      survivors.weight += sizeof row + row.size;
      survivors.bytes += sizeof row + (std::exchange(counted, row.offset) != row.offset ? row.size : 0);
    }
    if (is_whole && unless_whole) return;
    pack_bytes_ += survivors.cost() - stored->entry.disk_bytes();
  }
  packs_[pack] = survivors;
}

void EvictionPlan::free_all_dead_blobs() {
  const std::vector<uint64_t> serials = snapshot_.data().read_lmdb([&](const LmdbReader& reader) {
    std::vector<uint64_t> found;
    reader.scan(Kind::pack, snapshot_.version().changes[Kind::pack].serials, [&](const LmdbValue& value) {
      if (value.key.part == 0) found.push_back(value.key.serial);
      return true;
    });
    return found;
  });
  for (const uint64_t pack : serials) {
    check_interrupt();
    count_survivors(pack, true);
  }
}

void EvictionPlan::evict_blob(const BlobCell& cell) {
  count_survivors(cell.pack, false);
  Survivors& survivors = packs_[cell.pack];
  if (survivors.weight == 0 || snapshot_.dropped().contains(begin_seq_)) return;
  const uint64_t weight =
      survivors.weight - std::min<uint64_t>(survivors.weight, sizeof(PackRow) + cell.size);
  pack_bytes_ -= survivors.cost();
  survivors = {scaled(survivors.bytes, weight, survivors.weight), weight};
  pack_bytes_ += survivors.cost();
}

void EvictionPlan::evict_next() {
  for (const auto& [column, shape] : updated_) {
    const bool is_charged = has_line(snapshot_, column->index, begin_seq_) ||
                            (snapshot_.changes().journal.find(column->index, begin_seq_) != nullptr &&
                             !snapshot_.dropped().contains(begin_seq_));
    if (is_charged) cell_shares_ -= std::min(cell_shares_, shares_of_cell(shape));
    if (const auto cell = rows_.updates().find_blob_cell(*column, begin_seq_)) evict_blob(*cell);
  }
  if (++begin_seq_ % 4096 == 0) check_interrupt();
}

void EvictionPlan::evict_until(uint64_t limit, uint64_t last) {
  if (updated_.empty()) begin_seq_ = segments_.first_within(limit, begin_seq_, last);
  // A version begins at a live step, which may need frames that a dropped step before it seemed to pay for.
  while (begin_seq_ < last && (snapshot_.dropped().contains(begin_seq_) || bytes() > limit)) evict_next();
}

std::vector<uint64_t> EvictionPlan::packs_to_rewrite() const {
  std::vector<uint64_t> serials;
  serials.reserve(packs_.size());
  for (const auto& [serial, survivors] : packs_) serials.push_back(serial);
  return serials;
}

}  // namespace replaydb
