#include "api/connection.h"

#include <unistd.h>

#include "api/opening.h"
#include "lmdb/directory.h"

namespace replaydb {
namespace {

bool may_write_to(const Path& directory, const Options& options) {
  return options.mode != Mode::read && !is_link(directory / kDataFile) &&
         access((directory / kDataFile).c_str(), W_OK) == 0;
}

// After the checks, since the first to join a limiter resets its counts.
std::unique_ptr<RateLimiter> check_and_join_limiter(Connection& store) {
  check_options_against(*store.contents.current().committed(), store.options);
  if (!store.options.limiter) return nullptr;
  return std::make_unique<RateLimiter>(*store.options.limiter, store.directory, store.index, store.locks,
                                       [&store] { return store.readers.snapshot()->size(); });
}

}  // namespace

Connection::Connection(Path path, Options wanted)
    : directory(std::move(path)),
      options(std::move(wanted)),
      cpus(std::min(platform::usable_cpus(), 8)),
      budget(std::make_shared<MemoryBudget>(options.memory)),
      index(directory, may_write_to(directory, options)),
      locks(directory, may_write_to(directory, options) ? Locks::Access::write : Locks::Access::inspect),
      contents(directory, options, index, locks, *budget),
      priorities(contents.current(), wanted_priorities(options), *budget),
      committer(directory, options.commit_interval),
      readers({contents, priorities, committer, cache, *budget, index.activity}),
      seeds(options.seed ? *options.seed : Random::entropy()),
      limiter(check_and_join_limiter(*this)),
      writer({directory, options, contents, priorities, readers, committer, cache, *budget, index, locks,
              limiter.get()}),
      sampling{budget, seeds, limiter.get(), index, locks} {}

std::shared_ptr<Connection> Connection::open(const Path& directory, const Options& options) {
  try {
    auto store = std::make_shared<Connection>(directory, options);
    if (options.mode != Mode::read) store->contents.open_store().enlist({store, &store->writer});
    return store;
  } catch (const CorruptError& error) {
    fail_damaged(directory, error.what());
  }
}

}  // namespace replaydb
