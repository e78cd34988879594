#pragma once

#include "base/random.h"
#include "snapshot/snapshot.h"

// A generation is the time between two replacements of the live version, by a clear, a restore or a rewrite.
// Any thread may call these functions.
namespace replaydb {

// Root::generation_id is random, but a clear leaves these bits zero. A reader in any process can thus tell a
// clear from a restore, although their versions can look alike.
inline constexpr uint64_t kZeroAfterClear = (uint64_t{1} << 24) - 1;

inline uint64_t new_generation_for_clear() { return Random::entropy() & ~kZeroAfterClear; }

inline bool began_with_clear(const Snapshot& snapshot) {
  return !snapshot.committed().checkpoint && (snapshot.root().generation_id & kZeroAfterClear) == 0;
}

// While this id stays the same, each committed seq names the same step. Unlike Snapshot::generation(), the id
// is the same in all processes.
inline uint64_t generation_id(const Snapshot& snapshot) {
  return snapshot.committed().checkpoint ? snapshot.committed().checkpoint->serial
                                         : snapshot.root().generation_id;
}

}  // namespace replaydb
