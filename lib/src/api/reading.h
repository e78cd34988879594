#pragma once

#include "sampling/reader_pool.h"

namespace replaydb {

// Returns the row of a live step, or throws NotFoundError. The scope's thread may call it.
RowRef find_or_fail(const ReadScope& scope, int64_t id);

}  // namespace replaydb
