#include "updates/changes.h"

namespace replaydb {

uint64_t CommittedChanges::memory_bytes() const {
  return CellTable::bytes_for(journal.cells) + overlays->by_serial.size() * (sizeof(Overlay) + 128) +
         drops->steps.memory_bytes() + drops->starts.memory_bytes() + drops->open_ends.memory_bytes();
}

uint64_t first_kept(const StepSet& dropped, uint64_t begin, uint64_t end, std::optional<uint64_t> capacity) {
  const Ranking live(dropped, Ranking::Of::others, begin, end);
  return live.size() == 0 ? end
                          : live.seq_at(live.size() - std::min(live.size(), capacity.value_or(UINT64_MAX)));
}

}  // namespace replaydb
