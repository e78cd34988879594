#pragma once

#include "sampling/reader_pool.h"
#include "sampling/source.h"

namespace replaydb {

// The engine behind one open handle in one process. Each member is thread-safe, and uses only the members
// above it, except that the limiter asks `readers` for the store's size. A call holds a reference to the
// Connection while it runs, so the store's files are closed when the last call ends.
struct Connection : HandleResources {
  static std::shared_ptr<Connection> open(const Path& directory, const Options& options);
  Connection(Path path, Options wanted);

  Snapshots snapshots;
  Priorities priorities;
  const std::unique_ptr<RateLimiter> limiter;  // null without the `limiter` option
  Writer writer;
  ReaderPool readers;
  SamplingContext sampling;
};

// What a Store refers to. A Handle owns its Connection and outlives it: close() ends the Connection, and a
// forked child opens a new one on first use. Thread-safe.
class Handle : public Sampler::Source, public std::enable_shared_from_this<Handle> {
 public:
  Handle(Path directory, const Options& options);
  ~Handle() override;

  static Handle& of(const Sampler& store) { return static_cast<Handle&>(*store.source()); }
  // Makes the process exit with a failure, because steps were lost on their way to another process.
  static void fail_at_exit();

  std::shared_ptr<Connection> connection();
  [[nodiscard]] const Path& directory() const { return directory_; }
  // Differs from directory() once the open store's folder has been renamed.
  Path current_directory();
  Options options_for_worker();
  void close(bool discard = false);
  bool closed();

  Batch draw(const Request& request) override;
  size_t update_priorities(std::span<const int64_t> ids, std::span<const double> priorities) override {
    return connection()->writer.update_priorities(ids, priorities);
  }
  bool takes_priorities(std::span<const double> priorities) override;
  size_t update(const UpdateRequest& request) override { return connection()->writer.update(request); }
  std::shared_ptr<const FixedSteps> fixed_steps(uint64_t last) override;
  uint64_t size() override { return connection()->readers.snapshot()->size(); }
  std::vector<Field> fields() override;
  void list_schemas(std::vector<SchemaRef>& schemas) override;
  uint64_t replacements() override { return connection()->snapshots.replacements(); }
  void each_store(int64_t n, uint64_t last, const StoreVisitor& visit) override;

 private:
  static void install_hooks();
  static void before_fork() UNCHECKED_LOCKS;
  static void after_fork(bool in_child) UNCHECKED_LOCKS;
  std::shared_ptr<Connection> connection_if_open();
  void release();
  [[nodiscard]] std::optional<uint64_t> worker_seed() const REQUIRES(mutex_);

  const Path directory_;
  // A thread that forks or drops a handle waits for this mutex while it holds the host's lock, such as
  // Python's GIL. Checking for Ctrl-C needs the host's lock, so the holder of this mutex must not check.
  Mutex mutex_{LockRank::unranked};
  Options options_ GUARDED_BY(mutex_);  // for reopening the store in a worker
  std::shared_ptr<Connection> connection_ GUARDED_BY(mutex_);
  uint64_t workers_ GUARDED_BY(mutex_) = 0;  // counts forks and pickles, to give each worker its own seed
  bool closed_ GUARDED_BY(mutex_) = false;
};

// Throws std::invalid_argument if the store is closed.
inline std::shared_ptr<Connection> connection_of(const Sampler& store) {
  return Handle::of(store).connection();
}

}  // namespace replaydb
