#include "snapshot/write_buffer.h"

#include <algorithm>

#include "replaydb/field.h"

namespace replaydb {
namespace {

constexpr size_t kContinuationBytes = 48;
// The least that a cell and a blob count towards a full buffer. This bounds their number in a commit, and so
// the size of the journal and the number of packs that the commit rewrites.
constexpr size_t kCellBytes = 64;
constexpr size_t kBlobBytes = 4 * kKiB;
constexpr size_t kCellRoomBytes = 256 * kKiB;

// The committer's core has read these pages last, so a store would wait for that core to give them up.
[[gnu::always_inline]] inline void prefetch_for_appending(const std::byte* appended, size_t size) {
  constexpr size_t kAhead = 2 * kKiB;
  const uintptr_t first = reinterpret_cast<uintptr_t>(appended) + kAhead;  // It may lie past the buffer.
  for (size_t at = 0; at < std::min(size, kAhead); at += 64)
    __builtin_prefetch(reinterpret_cast<const void*>(first + at), 1);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

WriteBuffer::WriteBuffer(const PagePool& pool, size_t target_bytes, size_t row_bytes, Origin origin)
    : origin_(origin),
      target_bytes_(target_bytes),
      row_bytes_(row_bytes),
      rows_(pool.lend(rows_room())),
      heap_(pool.lend(heap_room())),
      links_(new uint32_t[rows_room() / row_bytes]),
      needs_from_(origin.address) {}

void WriteBuffer::append_tile(ByteSpan tile, size_t column) {
  invariant(!fill_.sealed && fill_.heap_bytes + tile.size() <= heap_room(),
            "a write buffer has room for a tile");
  add_use(uses_,
          {static_cast<uint32_t>(column), 1U << static_cast<unsigned>(codec_of(tile)), tile.size(), 0});
  copy_bytes(heap_.get() + fill_.heap_bytes, tile);
  prefetch_for_appending(heap_.get() + fill_.heap_bytes, tile.size());
  fill_.heap_bytes += tile.size();
  fill_.bytes += tile.size();
}

void WriteBuffer::append_row(ByteSpan row, uint64_t needs_from, std::optional<float> mass) {
  invariant(!fill_.sealed && (fill_.rows + 1) * row_bytes_ <= rows_room(),
            "a write buffer has room for a row");
  if (mass) {
    if (!masses_) masses_.reset(new float[rows_room() / row_bytes_]);
    masses_[fill_.masses.size()] = *mass;
    fill_.masses = {masses_.get(), fill_.masses.size() + 1};
  }
  const auto header = load<RowHeader>(row.data());
  if (fill_.rows == 0) fill_.first_id = header.id;
  links_[fill_.rows] = 0;
  std::byte* const out = rows_.get() + fill_.rows++ * row_bytes_;
  copy_field(out, row.data(), row.size());
  prefetch_for_appending(out, row.size());
  needs_from_ = std::min(needs_from_, needs_from);
  fill_.bytes += row_bytes_;
  fill_.starts += header.is_first != 0 || header.previous == kNoId ? 1 : 0;
  fill_.longest_episode = std::max<uint16_t>(fill_.longest_episode, header.time_in_episode);
  fill_.longest_stream = std::max<uint16_t>(fill_.longest_stream, header.time_in_stream);
}

void WriteBuffer::link_next_row(uint64_t previous_id) {
  if (const uint64_t row = previous_id - fill_.first_id; row < fill_.rows) {
    std::atomic_ref(links_[row]).store(fill_.rows - row, std::memory_order_relaxed);
    return;
  }
  const Lock lock(mutex_);
  continuations_.emplace(previous_id, fill_.rows);
  fill_.bytes += kContinuationBytes;
}

void WriteBuffer::append_cell(const PagePool& pool, const CellTable::Cell& cell, bool is_blob) {
  invariant(!fill_.sealed, "only an open write buffer takes cells");
  if (!cells_) cells_ = std::make_unique<CellTable>(target_bytes_ / kCellBytes + kMaxFields + 1);
  ByteSpan bytes = cell.bytes;
  if (bytes.size() > CellTable::kInlineBytes) {
    if (cell_room_.size() < bytes.size()) {
      const size_t room = round_up(bytes.size(), kCellRoomBytes);
      const auto lent = pool.lend(room);
      cells_->keep(lent);
      fill_.bytes += std::exchange(cell_room_, {lent.get(), room}).size();
    }
    copy_bytes(cell_room_.data(), bytes);
    bytes = cell_room_.first(bytes.size());
    cell_room_ = cell_room_.subspan(bytes.size());
  }
  cells_->append({cell.column, cell.step, bytes});
  ++fill_.cells;
  fill_.updated.add(cell.column);
  fill_.bytes += std::max(kCellBytes + bytes.size(), is_blob ? kBlobBytes : 0);
}

void WriteBuffer::count_variable_bytes(size_t column, uint64_t bytes) {
  add_use(uses_, {.column = static_cast<uint32_t>(column), .variable_bytes = bytes});
  fill_.variable_bytes += bytes;
}

void WriteBuffer::note_position(SenderPosition position) {
  if (!positions_.empty() && positions_.back().sender == position.sender) positions_.pop_back();
  positions_.push_back(position);
}

void WriteBuffer::seal(SavedStreams streams, uint64_t heap_floor) {
  streams_ = std::move(streams);
  heap_floor_ = heap_floor;
  fill_.bytes += streams_.record.size();
  fill_.sealed = true;
  // An earlier write buffer may have filled more of these pages.
  discard_tail(rows_.get(), fill_.rows * row_bytes_, rows_room());
  discard_tail(heap_.get(), fill_.heap_bytes, heap_room());
}

SegmentEntry WriteBuffer::entry() const {
  return {.rows = fill_.rows,
          .row_bytes = static_cast<uint32_t>(row_bytes_),
          .heap_bytes = fill_.heap_bytes,
          .starts = fill_.starts,
          .longest_episode = fill_.longest_episode,
          .longest_stream = fill_.longest_stream,
          .heap = {{origin_.address, origin_.address + fill_.heap_bytes, needs_from_, 0}},
          .uses = uses_};
}

uint32_t WriteBuffer::rows_to_next(uint32_t row) const {
  return std::atomic_ref(links_[row]).load(std::memory_order_relaxed);
}

std::optional<uint32_t> WriteBuffer::continuation_of(uint64_t id) const {
  const Lock lock(mutex_);
  const auto found = continuations_.find(id);
  return found == continuations_.end() ? std::nullopt : std::optional(found->second);
}

std::unordered_map<uint64_t, uint32_t> WriteBuffer::continuations() const {
  const Lock lock(mutex_);
  return continuations_;
}

}  // namespace replaydb
