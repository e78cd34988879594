#include "maintenance/scanner.h"

#include "base/waiting.h"

namespace replaydb {

void fail_outrun(const Path& directory) {
  fail<BusyError>("store {} changed while it was being read; try again, or work on a copy of it",
                  quote(directory.native()));
}

Scanner::Scanner(const Path& directory, const std::optional<std::string>& checkpoint,
                 const ValueTable* salvaged, uint64_t checkpoint_serial)
    : catalog_(directory,
               {.checkpoint = checkpoint, .salvaged = salvaged, .checkpoint_serial = checkpoint_serial}) {
  use_newest();
}

void Scanner::use_newest() {
  view_.emplace(catalog_.state());
  rows_.use(&view());
  tiles_.forget_view();
}

bool Scanner::refresh() {
  const bool changed = catalog_.refresh();
  if (changed) use_newest();
  return changed;
}

const MassTree& Scanner::masses() {
  masses_.follow(view());
  return masses_.tree(view());
}

std::span<const LeafBytes> Scanner::read_step(const RowRef& place) {
  const Schema& schema = *view().schema();
  const std::byte* stored = rows_.fetch(place);
  row_.assign(stored, stored + schema.row_bytes);
  frames_.resize(schema.leaves.size());
  leaves_.assign(schema.leaves.size(), {});
  decoder_.forget_outputs();
  for (const Leaf& leaf : schema.leaves) {
    const auto [value, blob] = rows_.value(leaf, place, row_.data());
    if (value == nullptr) continue;
    Bytes& frame = frames_[leaf.index];
    if (!leaf.framed()) {
      // The next update that is read may take this one's place.
      if (view().is_updated(leaf)) frame.assign(value, value + leaf.bytes);
      leaves_[leaf.index] = {view().is_updated(leaf) ? ByteSpan(frame) : ByteSpan(value, leaf.bytes), true};
      continue;
    }
    const size_t bytes = leaf.variable() ? load<FrameRef>(value).bytes : leaf.bytes;
    if (bytes > kMaxStepBytes) fail_segment(*place.segment, "a length is damaged");
    frame.resize(bytes);
    const std::byte* refs = value;
    tiles_.read_near(blob != nullptr ? borrow(*blob) : place.segment,
                     [&] { decoder_.decode(leaf, refs, true, frame.data()); });
    leaves_[leaf.index] = {frame, true};
  }
  return leaves_;
}

Levels Scanner::copy_jpeg(const RowRef& place, const Leaf& leaf, size_t plane,
                          const std::function<void(const Tile&)>& take) {
  const auto [refs, blob] = rows_.value(leaf, place, row_.data());
  const FrameRef ref = FrameRef::at(refs, plane);
  tiles_.read_near(blob != nullptr ? borrow(*blob) : place.segment,
                   [&] { decoder_.tiles().each_tile(ref, take); });
  return ref.levels();
}

void Scanner::prepare(const Segment& segment, Section last_read) {
  cache_.fit(0);
  cache_.fit(16 * kMiB);
  view().file().announce(segment.file_offset,
                         last_read == Section::heap ? segment.used_bytes() : segment.heap_offset());
}

void Scanner::walk(Section last_read, const Progress& progress, const Visit& visit) {
  const uint64_t begin_seq = view().begin_seq();
  view().each_segment([&](const SegmentRef& segment) {
    if (segment->end_seq() <= begin_seq) return;
    check_interrupt();
    prepare(*segment, last_read);
    RowRef place{segment, static_cast<uint32_t>(begin_seq - std::min(begin_seq, segment->first_seq))};
    for (; place.row < segment->rows; ++place.row) {
      if (!view().dropped().contains(place.seq())) visit(place);
    }
    if (progress) progress(view().live().position_of(segment->end_seq()), view().size());
  });
}

}  // namespace replaydb
