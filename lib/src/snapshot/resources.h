#pragma once

#include "fetch/memory_budget.h"
#include "replaydb/store.h"
#include "shared/shared_index.h"

namespace replaydb {

// The settings, files and memory that a handle's writer and its readers share within one process. Each member
// is immutable or thread-safe.
struct HandleResources {
  HandleResources(Path path, Options wanted);

  // How many threads a read may use: the `threads` option if it is set, else `unless_set` if that is nonzero,
  // else `cpus`.
  [[nodiscard]] size_t threads(size_t unless_set = 0) const {
    return options.threads.value_or(unless_set != 0 ? unless_set : cpus);
  }

  const Path directory;
  const Options options;
  const size_t cpus;
  const std::shared_ptr<MemoryBudget> budget;
  SharedIndex index;
  Locks locks;
};

}  // namespace replaydb
