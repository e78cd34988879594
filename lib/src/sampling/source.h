#pragma once

#include "base/pages.h"
#include "replaydb/sampler.h"

namespace replaydb {

// One sampling call, of either kind.
struct Request {
  int64_t n = 0;
  std::optional<int64_t> length;  // for sequences
  int64_t n_step = 1;
  double gamma = 0.99;
  double beta = 0.4;
  bool across_episodes = false;
  bool pad = false;
  FieldNames fields;
  std::optional<uint64_t> seed;
  size_t workers = 0;  // a limit for a handle whose threads were not set; zero for none

  // These check the arguments.
  static Request steps(int64_t n, const SampleOptions& options);
  static Request sequences(int64_t n, int64_t length, const SequenceOptions& options);
  [[nodiscard]] uint64_t samples() const { return n * length.value_or(1); }
};

// A store or a mix. Thread-safe.
struct Sampler::Source {
  virtual ~Source() = default;

  virtual Batch draw(const Request& request) = 0;
  virtual size_t update_priorities(std::span<const int64_t> ids, std::span<const double> priorities) = 0;
  virtual uint64_t size() = 0;
  virtual uint64_t next_seed() = 0;
  virtual std::vector<Field> fields() = 0;
  // Whether priority updates can apply here. If so, it throws for those that would be refused.
  virtual bool takes_priorities(std::span<const double> priorities) = 0;
  virtual Array make_array(DType dtype, Shape shape) = 0;

  // Waits for the limiter, and counts the samples.
  virtual void admit(const Request& request) = 0;
  virtual void uncount(const Request& request) = 0;  // undoes that
  // Changes when batches drawn earlier no longer show the contents. It never blocks.
  virtual uint64_t epoch() = 0;
  // Sets aside up to `count` times `bytes` of the budget, and returns that count; release() undoes it.
  virtual size_t reserve(uint64_t bytes, size_t count) = 0;
  virtual void release(uint64_t bytes) = 0;
  virtual void record_wait(double seconds) = 0;
};

// Runs `draw` once the limiter admits the request. A draw that fails does not count.
Batch draw_admitted(Sampler::Source& source, const Request& request, auto&& draw) {
  source.admit(request);
  try {
    return draw();
  } catch (...) {
    source.uncount(request);
    throw;
  }
}

// How often this process is a forked copy; objects from an earlier generation have no threads.
uint64_t fork_generation();
void note_fork_in_child();

}  // namespace replaydb
