#pragma once

#include "base/random.h"
#include "snapshot/snapshot.h"

// A generation is the time between two replacements of the live version. Any thread may call these.
namespace replaydb {

// Root::generation is random, but a clear leaves these bits zero. That tells a reader in any process a clear
// from a restore, whose versions can look alike.
inline constexpr uint64_t kZeroAfterClear = (uint64_t{1} << 24) - 1;

inline uint64_t new_generation_for_clear() { return Random::entropy() & ~kZeroAfterClear; }

inline bool began_with_clear(const Snapshot& snapshot) {
  return !snapshot.committed().checkpoint && (snapshot.root().generation & kZeroAfterClear) == 0;
}

// While this stays, a committed seq names one step. Unlike Snapshot::generation, it is the same in all
// processes.
inline uint64_t generation_id(const Snapshot& snapshot) {
  return snapshot.committed().checkpoint ? snapshot.committed().checkpoint->serial
                                         : snapshot.root().generation;
}

}  // namespace replaydb
