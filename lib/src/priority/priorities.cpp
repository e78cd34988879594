#include "priority/priorities.h"

namespace replaydb {

std::optional<PrioritySettings> wanted_priorities(const Options& options) {
  if (!options.priority_alpha) return {};
  return PrioritySettings{*options.priority_alpha, options.priority_eps.value_or(1e-6)};
}

Priorities::Access::Access(Priorities& priorities)
    : priorities_(priorities),
      lock_(priorities.mutex_),
      masses_(priorities.masses_),
      snapshot_(priorities.snapshots_.current()) {
  masses_.follow(*snapshot_);
}

Priorities::Access::~Access() {
  priorities_.updates_made_.store(masses_.updates_ever(), std::memory_order_release);
  priorities_.updates_settled_.store(masses_.updates_ever() - masses_.pending().size(),
                                     std::memory_order_release);
  const uint64_t room = masses_.loaded() ? 0 : priorities_.room_for_tree(*snapshot_);
  priorities_.budget_.set(MemoryBudget::Use::priorities, masses_.memory_bytes() + room);
}

uint64_t Priorities::room_for_tree(const Snapshot& snapshot) const {
  constexpr uint64_t kBytesPerStep = 5;
  return scale(snapshot.committed()) ? std::min(budget_.mass_tree_limit(), kBytesPerStep * snapshot.size())
                                     : 0;
}

PriorityScale Priorities::check(const CommittedState& state, std::span<const double> priorities) const {
  const auto found = scale(state);
  if (!found) {
    fail<SchemaError>("store {} has no priorities; open it with priority_alpha",
                      quote(state.data->directory.native()));
  }
  found->check(priorities);
  return *found;
}

double Priorities::largest(const CommittedState& state) const {
  const Lock lock(largest_mutex_);
  return std::max(largest_generation_ == state.generation ? largest_ : 0, state.version().largest_priority);
}

void Priorities::raise_largest(const CommittedState& state, double priority) {
  const Lock lock(largest_mutex_);
  if (std::exchange(largest_generation_, state.generation) != state.generation) largest_ = 0;
  largest_ = std::max(largest_, priority);
}

}  // namespace replaydb
