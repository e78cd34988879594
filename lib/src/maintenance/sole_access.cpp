#include "maintenance/sole_access.h"

#include "replaydb/store.h"
#include "shared/shared_index.h"

namespace replaydb {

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
