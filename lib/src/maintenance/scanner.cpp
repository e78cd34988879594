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
  reader_.use(snapshot());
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

RowHeader Scanner::check_step(const RowRef& place) {
  const RowHeader header = reader_.start(place);
  for (const ColumnSpec& column : snapshot().schema()->columns) reader_.decoded(column);
  return header;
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
