#pragma once

#include "sampling/reader_pool.h"
#include "sampling/source.h"

namespace replaydb {

// The engine behind one open handle in one process. Each member is thread-safe, and uses only those above it.
// A call holds a reference while it runs, so the store is let go when the last call ends.
struct Connection : HandleResources {
  static std::shared_ptr<Connection> open(const Path& directory, const Options& options);
  Connection(Path path, Options wanted);

  Snapshots snapshots;
  Priorities priorities;
  const std::unique_ptr<RateLimiter> limiter;  // or null
  Writer writer;
  ReaderPool readers;
  SamplingContext sampling;
};

// What a Store refers to. It outlives its Connection, which close() ends and a forked child replaces by one
// of its own. Thread-safe.
class Handle : public Sampler::Source, public std::enable_shared_from_this<Handle> {
 public:
  Handle(Path directory, const Options& options);
  ~Handle() override;

  static Handle& of(const Sampler& store) { return static_cast<Handle&>(*store.source()); }
  static void fail_at_exit();  // for steps that were lost on their way to another process

  std::shared_ptr<Connection> connection();
  [[nodiscard]] const Path& directory() const { return directory_; }
  Path current_directory();  // it differs once the open store's folder is renamed
  Options options_for_worker();
  void close(bool discard = false);
  bool closed();

  Batch draw(const Request& request) override;
  size_t update_priorities(std::span<const int64_t> ids, std::span<const double> priorities) override {
    return connection()->writer.update_priorities(ids, priorities);
  }
  bool takes_priorities(std::span<const double> priorities) override;
  size_t update(const UpdateRequest& request) override { return connection()->writer.update(request); }
  std::shared_ptr<const EpochSteps> epoch_steps() override;
  uint64_t size() override { return connection()->readers.snapshot()->size(); }
  std::vector<Field> fields() override;
  void list_schemas(std::vector<SchemaRef>& schemas) override;
  uint64_t replacements() override { return connection()->snapshots.replacements(); }
  void each_store(int64_t n, const std::function<void(const SamplingContextRef&, int64_t)>& visit) override;

 private:
  static void install_hooks();
  static void before_fork() UNCHECKED_LOCKS;
  static void after_fork(bool in_child) UNCHECKED_LOCKS;
  std::shared_ptr<Connection> connection_if_open();
  void release();
  [[nodiscard]] std::optional<uint64_t> worker_seed() const REQUIRES(mutex_);

  const Path directory_;
  // A thread that forks or drops a handle waits for it with the host's own lock held, so its holder may not
  // check for Ctrl-C.
  Mutex mutex_{LockRank::unranked};
  Options options_ GUARDED_BY(mutex_);  // for opening it again
  std::shared_ptr<Connection> connection_ GUARDED_BY(mutex_);
  uint64_t workers_ GUARDED_BY(mutex_) = 0;  // forks and pickles so far
  bool closed_ GUARDED_BY(mutex_) = false;
};

// Throws std::invalid_argument if the store is closed.
inline std::shared_ptr<Connection> connection_of(const Sampler& store) {
  return Handle::of(store).connection();
}

}  // namespace replaydb
