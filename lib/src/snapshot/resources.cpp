#include "snapshot/resources.h"

#include <unistd.h>

#include "lmdb/directory.h"
#include "platform/job_limits.h"

namespace replaydb {
namespace {

bool may_write_to(const Path& directory, const Options& options) {
  return options.mode != Mode::read && !is_link(directory / kDataFile) &&
         access((directory / kDataFile).c_str(), W_OK) == 0;
}

}  // namespace

HandleResources::HandleResources(Path path, Options wanted)
    : directory(std::move(path)),
      options(std::move(wanted)),
      cpus(std::min(platform::usable_cpus(), 8)),
      budget(std::make_shared<MemoryBudget>(options.memory)),
      index(directory, may_write_to(directory, options)),
      locks(directory, may_write_to(directory, options) ? Locks::Access::write : Locks::Access::inspect) {}

}  // namespace replaydb
