#include "maintenance/scanner.h"

#include "base/waiting.h"

namespace replaydb {

void fail_changed_while_reading(const Path& directory) {
  fail<BusyError>("store {} changed while it was being read; try again, or work on a copy of it",
                  quote(directory.native()));
}

Scanner::Scanner(const Path& directory, const std::optional<std::string>& checkpoint,
                 const ValueTable* salvaged, uint64_t checkpoint_serial)
    : loader_(directory,
              {.checkpoint = checkpoint, .salvaged = salvaged, .checkpoint_serial = checkpoint_serial}) {
  use_newest();
}

void Scanner::use_newest() {
  snapshot_.emplace(loader_.state());
  rows_.use(&snapshot());
  tiles_.forget_snapshot();
}

bool Scanner::refresh() {
  const bool changed = loader_.refresh();
  if (changed) use_newest();
  return changed;
}

const MassTree& Scanner::masses() {
  masses_.follow(snapshot());
  return masses_.tree(snapshot());
}

std::span<const ColumnBytes> Scanner::read_step(const RowRef& place) {
  const Schema& schema = *snapshot().schema();
  const std::byte* stored = rows_.fetch(place);
  row_.assign(stored, stored + schema.row_bytes);
  frames_.resize(schema.columns.size());
  columns_.assign(schema.columns.size(), {});
  decoder_.forget_outputs();
  for (const ColumnSpec& column : schema.columns) {
    const auto [value, blob] = rows_.value(column, place, row_.data());
    if (value == nullptr) continue;
    Bytes& frame = frames_[column.index];
    if (!column.framed()) {
      // An updated value is copied, since reading the next update may overwrite its bytes.
      if (snapshot().is_updated(column)) frame.assign(value, value + column.bytes);
      columns_[column.index] = {
          snapshot().is_updated(column) ? ByteSpan(frame) : ByteSpan(value, column.bytes), true};
      continue;
    }
    const size_t bytes = column.variable() ? load<FrameRef>(value).bytes : column.bytes;
    if (bytes > kMaxStepBytes) fail_check(*place.segment, "a length is damaged");
    frame.resize(bytes);
    const std::byte* refs = value;
    tiles_.read_frames(place.segment, blob, [&] { decoder_.decode(column, refs, true, frame.data()); });
    columns_[column.index] = {frame, true};
  }
  return columns_;
}

Levels Scanner::copy_jpeg(const RowRef& place, const ColumnSpec& column, size_t plane,
                          const std::function<void(const Tile&)>& take) {
  const auto [refs, blob] = rows_.value(column, place, row_.data());
  const FrameRef ref = FrameRef::at(refs, plane);
  tiles_.read_frames(place.segment, blob, [&] { decoder_.tiles().each_tile(ref, take); });
  return ref.levels();
}

void Scanner::prepare(const Segment& segment, Section last_read) {
  cache_->fit(0);
  cache_->fit(16 * kMiB);
  snapshot().file().read_ahead(segment.file_offset,
                               last_read == Section::heap ? segment.used_bytes() : segment.heap_offset());
}

void Scanner::walk(Section last_read, const Progress& progress, const RowVisitor& visit) {
  const uint64_t begin_seq = snapshot().begin_seq();
  snapshot().each_segment([&](const SegmentRef& segment) {
    if (segment->end_seq() <= begin_seq) return;
    check_interrupt();
    prepare(*segment, last_read);
    RowRef place{segment, static_cast<uint32_t>(begin_seq - std::min(begin_seq, segment->first_seq))};
    for (; place.row < segment->rows; ++place.row) {
      if (!snapshot().dropped().contains(place.seq())) visit(place);
    }
    if (progress) progress(snapshot().live().position_of(segment->end_seq()), snapshot().size());
  });
}

}  // namespace replaydb
