#include "api/handle.h"

#include <pthread.h>

#include "api/opening.h"
#include "base/fork.h"
#include "base/warn.h"
#include "lmdb/directory.h"
#include "platform/platform.h"
#include "sampling/draw.h"
#include "sampling/fixed_steps.h"
#include "write/all_writers.h"

namespace replaydb {
namespace {

struct Handles {
  Mutex mutex{LockRank::unranked};  // taken before any handle's own mutex
  std::vector<Handle*> all GUARDED_BY(mutex);
};

Handles& handles() {
  static auto* known = new Handles;  // never destroyed, since handles may close during exit
  return *known;
}

void warn_of_remote_file_system(const Path& directory) {
  if (const auto kind = platform::remote_file_system(directory)) {
    warn(fmt::format(
        "store {} is on a file system ({}) where other hosts may not see its locks or its latest "
        "bytes; use it from one host only, or keep it on a local disk and save it here with `replaydb copy`",
        quote(directory.native()), *kind));
  }
}

// The options are checked first, because the first handle to join a limiter resets the limiter's counts.
std::unique_ptr<RateLimiter> check_and_join_limiter(Connection& store) {
  check_options_against(*store.snapshots.committed(), store.options);
  if (!store.options.limiter) return nullptr;
  return std::make_unique<RateLimiter>(*store.options.limiter, store.directory, store.index, store.locks,
                                       [&store] { return store.readers.snapshot()->size(); });
}

}  // namespace

Connection::Connection(Path path, Options wanted)
    : HandleResources(std::move(path), std::move(wanted)),
      snapshots(*this),
      priorities(snapshots, wanted_priorities(options), *budget),
      limiter(check_and_join_limiter(*this)),
      writer(*this, snapshots, priorities, limiter.get()),
      readers(*this, snapshots, priorities, writer),
      sampling{*this, priorities, readers, limiter.get(),
               Seeds(options.seed ? *options.seed : Random::entropy())} {}

std::shared_ptr<Connection> Connection::open(const Path& directory, const Options& options) {
  try {
    auto store = std::make_shared<Connection>(directory, options);
    if (options.mode != Mode::read) register_writer({store, &store->writer});
    return store;
  } catch (const CorruptError& error) {
    fail_damaged(directory, error.what());
  }
}

void Handle::install_hooks() {
  const auto in_parent = [] { after_fork(false); };
  const auto in_child = [] { after_fork(true); };
  static const bool hooked =
      pthread_atfork(before_fork, in_parent, in_child) == 0 && platform::check_at_exit(flush_at_exit);
  if (!hooked) throw std::bad_alloc();
}

Handle::Handle(Path directory, const Options& options) : directory_(std::move(directory)), options_(options) {
  install_hooks();
  require(!options.snapshot || options.mode == Mode::read, "a snapshot needs mode \"r\"");
  prepare_directory(directory_, options_);
  if (options_.mode != Mode::read) warn_of_remote_file_system(directory_);
  connection_ = Connection::open(directory_, options_);
  // From here on, the options serve only to reopen the store, which exists and has its limits.
  options_.capacity = options_.max_disk = std::nullopt;
  if (options_.mode == Mode::create) options_.mode = Mode::append;
  Handles& known = handles();
  const Lock lock(known.mutex);
  known.all.push_back(this);
}

Handle::~Handle() {
  if (const auto connection = connection_if_open()) {
    try {
      const Uninterruptible uninterruptible;
      connection->writer.close(Writer::Uncommitted::report_loss);
    } catch (const std::exception& error) {
      connection->writer.report_loss(error);
    }
  }
  {
    Handles& known = handles();
    const Lock lock(known.mutex);
    std::erase(known.all, this);
  }
  release();
}

std::shared_ptr<Connection> Handle::connection() {
  std::shared_ptr<Connection> reopened;  // discarded if another thread reopens the store first
  Lock lock(mutex_);
  if (!connection_ && !closed_) {
    const Options options = options_;
    lock.unlock();
    reopened = Connection::open(directory_, options);
    lock.lock();
    if (!connection_ && !closed_) connection_ = std::move(reopened);
  }
  if (closed_) fail<std::invalid_argument>("store {} is closed", quote(directory_.native()));
  return connection_;
}

std::shared_ptr<Connection> Handle::connection_if_open() {
  const Lock lock(mutex_);
  return connection_;
}

Path Handle::current_directory() {
  const auto connection = connection_if_open();
  if (!connection) return directory_;
  return connection->snapshots.committed()
      ->data->file.moved_to()
      .value_or(directory_ / kDataFile)
      .parent_path();
}

void Handle::release() {
  std::shared_ptr<Connection> last;  // destroyed only after the mutex is released
  {
    const Lock lock(mutex_);
    closed_ = true;
    last.swap(connection_);
  }
  const bool has_committed_steps = last && last->writer.has_committed_steps();
  last.reset();
  // Commits leave some MiB in the heaps of their threads, where the next handle's threads cannot use them.
  // Returning that memory to the system walks the whole heap, which in a forked child is mostly the parent's.
  if (has_committed_steps && fork_count() == 0) platform::release_free_heap();
}

void Handle::close(bool discard) {
  if (const auto connection = connection_if_open())
    connection->writer.close(discard ? Writer::Uncommitted::discard : Writer::Uncommitted::keep_and_throw);
  release();
}

bool Handle::closed() {
  const Lock lock(mutex_);
  return closed_;
}

void Handle::fail_at_exit() {
  install_hooks();
  note_lost_changes();
}

void Handle::before_fork() {
  for (const auto& writer : all_writers()) writer->flush_before_fork();
  handles().mutex.lock();
  for (Handle* handle : handles().all) {
    handle->mutex_.lock();
    ++handle->workers_;
  }
  lock_writers_for_fork();
  OpenStore::before_fork();
  Locks::before_fork();
}

// In the child, a Connection's threads are gone, and may have stopped in the middle of any operation. No
// Connection is safe to use or destroy there, so the child leaks them all.
void Handle::after_fork(bool in_child) {
  Locks::after_fork(in_child);
  OpenStore::after_fork(in_child);
  unlock_writers_after_fork(in_child);
  if (in_child) note_fork_in_child();
  for (Handle* handle : handles().all) {
    if (in_child) {
      static auto* abandoned = new std::vector<std::shared_ptr<Connection>>;
      abandoned->push_back(std::move(handle->connection_));
      handle->options_.seed = handle->worker_seed();
      handle->workers_ = 0;
    }
    handle->mutex_.unlock();
  }
  handles().mutex.unlock();
}

std::optional<uint64_t> Handle::worker_seed() const {
  return options_.seed ? std::optional(Random::derive(~*options_.seed, workers_)) : std::nullopt;
}

Options Handle::options_for_worker() {
  connection()->writer.flush();
  const Lock lock(mutex_);
  ++workers_;
  Options options = options_;
  options.seed = worker_seed();
  return options;
}

Batch Handle::draw(const Request& request) { return replaydb::draw(connection()->sampling, request); }

std::shared_ptr<const FixedSteps> Handle::fixed_steps(uint64_t last) {
  return FixedStoreSteps::of(shared_from_this(), last);
}

std::vector<Field> Handle::fields() {
  const auto schema = connection()->readers.committed()->schema;
  std::vector<Field> visible;
  for (const size_t column : schema->select({})) visible.push_back(schema->columns[column].field);
  return visible;
}

void Handle::list_schemas(std::vector<SchemaRef>& schemas) {
  schemas.push_back(connection()->readers.committed()->schema);
}

bool Handle::takes_priorities(std::span<const double> priorities) {
  const auto store = connection();
  if (store->options.mode == Mode::read) return false;
  const auto scale = store->priorities.scale(*store->readers.committed());
  if (scale) scale->check(priorities);
  return scale.has_value();
}

void Handle::each_store(int64_t n, uint64_t /*last*/, const StoreVisitor& visit) {
  auto store = connection();
  SamplingContext* sampling = &store->sampling;
  visit(SamplingContextRef(std::move(store), sampling), n);
}

}  // namespace replaydb
