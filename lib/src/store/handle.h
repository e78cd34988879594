#pragma once

#include "store/engine.h"

namespace replaydb {

// What a Store refers to. It outlives its engine: close() ends that, and a forked child starts another.
class Handle : public Sampler::Source {
 public:
  Handle(Path directory, const Options& options);
  ~Handle() override;

  static Handle& of(const Sampler& store) { return static_cast<Handle&>(*store.source()); }
  static void flush_all();

  std::shared_ptr<Engine> engine();
  [[nodiscard]] const Path& directory() const { return directory_; }
  Path current_directory();  // it differs once the open store's folder is renamed
  Options options_for_worker();
  void close();
  bool closed();

  Batch draw(const Request& request) override { return engine()->draw(request); }
  size_t update_priorities(std::span<const int64_t> ids, std::span<const double> priorities) override {
    return engine()->update_priorities(ids, priorities);
  }
  uint64_t size() override;
  uint64_t next_seed() override;
  std::vector<Field> fields() override;
  bool takes_priorities(std::span<const double> priorities) override;
  Array make_array(DType dtype, Shape shape) override {
    return engine()->arrays.make(dtype, std::move(shape));
  }
  void admit(const Request& request) override {
    if (options_.limiter) engine()->admit_samples(request.samples());
  }
  void uncount(const Request& request) override {
    if (const auto open = options_.limiter ? engine_if_open() : nullptr)
      open->uncount({.sampled = request.samples()});
  }
  uint64_t epoch() override { return engine()->epoch; }
  size_t reserve(uint64_t bytes, size_t count) override;
  void release(uint64_t bytes) override;
  void record_wait(double seconds) override { engine()->record_wait(seconds); }

 private:
  static std::vector<std::shared_ptr<Engine>> open_engines();
  static void flush_at_exit();
  static void before_fork();
  static void after_fork(bool in_child);
  std::shared_ptr<Engine> start(const Options& options) const;
  std::shared_ptr<Engine> engine_if_open();
  [[nodiscard]] std::optional<uint64_t> worker_seed() const;

  const Path directory_;
  Options options_;
  std::mutex mutex_;
  std::shared_ptr<Engine> engine_;
  uint64_t workers_ = 0;  // forks and pickles so far
  bool closed_ = false;
};

}  // namespace replaydb
