#pragma once

#include "base/fail.h"

namespace replaydb {

// kChecked is true in the builds that the C++ tests run in. Those builds check what is too costly for a
// release, can run under a Scheduler, and cut the table of segments into blocks while it is still tiny.
#ifdef REPLAYDB_CHECKED
inline constexpr bool kChecked = true;
#else
inline constexpr bool kChecked = false;
#endif

// Checks a condition that only a bug in replaydb can make false. It throws rather than aborts, since the
// process belongs to the trainer.
inline void invariant(bool holds, const char* expectation) {
  if (!holds) [[unlikely]]
    fail<std::logic_error>("replaydb has a bug, please report it: it expected that {}", expectation);
}

}  // namespace replaydb
