#include "index/shared_index.h"

#include <fcntl.h>
#include <unistd.h>

#include <boost/interprocess/file_mapping.hpp>
#include <boost/interprocess/mapped_region.hpp>

#include "storage/directory.h"

namespace replaydb {

namespace ipc = boost::interprocess;

struct SharedIndex::Layout {
  Header header;
  std::array<Slot, 1022> slots;
};
static_assert(SharedIndex::Counter::is_always_lock_free);

SharedIndex::SharedIndex(const Path& directory, bool may_create) {
  static_assert(sizeof(Layout) == 64 * kKiB);
  const Path path = directory / kIndexFile;
  File file = File::try_open(path, O_RDWR | (may_create ? O_CREAT : 0));
  // Allocated first: a write to a hole in a map would be a signal on a full disk.
  writable_ = file && (may_create || file.size() >= sizeof(Layout)) &&
              posix_fallocate(file.fd(), 0, sizeof(Layout)) == 0;
  if (!file) file = File::try_open(path, O_RDONLY);
  if (!file || file.size() < sizeof(Layout)) {
    writable_ = false;
    return;
  }
  try {
    const ipc::mode_t mode = writable_ ? ipc::read_write : ipc::read_only;
    region_ =
        std::make_unique<ipc::mapped_region>(ipc::file_mapping(path.c_str(), mode), mode, 0, sizeof(Layout));
    layout_ = static_cast<Layout*>(region_->get_address());
  } catch (const ipc::interprocess_exception&) {
    writable_ = false;
  }
}

SharedIndex::~SharedIndex() = default;

SharedIndex::Header& SharedIndex::header() const { return layout_->header; }

void SharedIndex::announce_commit() const {
  if (writable_) ++layout_->header.commits;
}

void SharedIndex::show(const Locks& locks) {
  if (std::exchange(shown_, true) || !writable_) return;
  std::optional<uint32_t> number;
  try {
    number = locks.claim(Locks::Place::slot, layout_->slots.size());
  } catch (const IoError&) {
    return;  // a reader works where locks do not; it just goes unseen
  }
  if (!number) return;
  Slot& shown = layout_->slots[*number];
  for (const auto counter : {&Slot::writer, &Slot::added, &Slot::sampled, &Slot::cache_hits,
                             &Slot::cache_misses, &Slot::memory_bytes, &Slot::wait_nanoseconds}) {
    shown.*counter = (private_slot_.*counter).load();
  }
  shown.pid = getpid();
  slot_ = &shown;
}

std::vector<Attachment> SharedIndex::attachments(const Locks& locks) const {
  std::vector<Attachment> found;
  for (uint32_t i = 0; mapped() && i < layout_->slots.size(); ++i) {
    const Slot& slot = layout_->slots[i];
    if (slot.pid == 0 || !locks.held_by_another(Locks::Place::slot, i)) continue;
    found.push_back({static_cast<int64_t>(slot.pid), slot.writer != 0, slot.added, slot.sampled,
                     slot.cache_hits, slot.cache_misses, slot.memory_bytes,
                     1e-9 * static_cast<double>(slot.wait_nanoseconds)});
  }
  return found;
}

}  // namespace replaydb
