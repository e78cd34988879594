#pragma once

#include "base/fail.h"

namespace replaydb {

// Set in the builds that the C++ tests run in. They check what is too costly for a release, can be run under
// a Scheduler, and page the table of segments when it is still tiny.
#ifdef REPLAYDB_CHECKED
inline constexpr bool kChecked = true;
#else
inline constexpr bool kChecked = false;
#endif

// For what only a mistake in replaydb can make false. It throws, since the process is the trainer's.
inline void invariant(bool holds, const char* expectation) {
  if (!holds) [[unlikely]]
    fail<std::logic_error>("replaydb has a bug, please report it: it expected that {}", expectation);
}

}  // namespace replaydb
