#include "maintenance/view.h"

#include "base/waiting.h"
#include "index/shared_index.h"

namespace replaydb {

View::View(const Path& directory, const std::optional<std::string>& checkpoint, const ValueTable* salvaged)
    : catalog(directory, checkpoint, salvaged) {}

std::span<const LeafBytes> View::read_step(RowRef place) {
  const Schema& schema = *catalog.schema();
  const std::byte* stored = rows.fetch(place);
  row_.assign(stored, stored + schema.row_bytes);
  header = load<RowHeader>(row_.data());
  frames_.resize(schema.leaves.size());
  leaves_.assign(schema.leaves.size(), {});
  decoder_.forget_outputs();
  for (const Leaf& leaf : schema.leaves) {
    if (!leaf.present_in(row_.data())) continue;
    const std::byte* value = row_.data() + leaf.offset;
    leaves_[leaf.index] = {{value, leaf.bytes}, true};
    if (leaf.layout == Layout::in_row) continue;
    Bytes& frame = frames_[leaf.index];
    const size_t bytes = leaf.variable() ? load<FrameRef>(value).bytes : leaf.bytes;
    if (bytes > kMaxStepBytes) fail_segment(*place.segment, "a length is damaged");
    frame.resize(bytes);
    decoder_.decode(leaf, value, *place.segment, true, frame.data());
    leaves_[leaf.index].bytes = frame;
  }
  return leaves_;
}

void View::walk(Section last_read, const Progress& progress, const std::function<void(RowRef)>& visit) {
  const uint64_t begin_seq = catalog.begin_seq();
  for (const auto& segment : catalog.segments()) {
    if (segment->end_seq() <= begin_seq) continue;
    check_interrupt();
    // Only this segment is cached, and the disk reads it ahead.
    cache.fit(0, catalog.segments());
    cache.fit(16 * kMiB, catalog.segments());
    catalog.file().announce(segment->file_offset,
                            last_read == Section::heap ? segment->used_bytes() : segment->heap_offset());
    for (uint64_t seq = std::max(begin_seq, segment->first_seq); seq < segment->end_seq(); ++seq) {
      visit({segment.get(), static_cast<uint32_t>(seq - segment->first_seq)});
    }
    if (progress) progress(segment->end_seq() - begin_seq, catalog.size());
  }
}

SoleAccess::SoleAccess(const Path& directory)
    : directory_(directory), locks_(directory, Locks::Access::write) {
  const auto refuse_writers = [&] {
    for (const int64_t pid : locks_.writers()) {
      fail<BusyError>("store {} is being written by process {}; close it there first",
                      quote(directory.native()), pid);
    }
  };
  refuse_writers();
  lock_.emplace(locks_, Options().busy_timeout);
  refuse_writers();
  heartbeat_.emplace(directory, locks_);
  locks_.claim_writer(false);
}

SoleAccess::~SoleAccess() { SharedIndex(directory_, false).announce_commit(); }

}  // namespace replaydb
