#pragma once

#include "replaydb/sampler.h"
#include "sampling/mix_ids.h"
#include "sampling/seeds.h"
#include "schema/schema.h"
#include "shared/rate_limiter.h"
#include "snapshot/resources.h"
#include "write/update_request.h"

namespace replaydb {

class Priorities;
class ReaderPool;
struct Undecoded;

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
  Offsets offsets;
  std::optional<uint64_t> seed;
  size_t workers = 0;              // a limit for a handle whose threads were not set; zero for none
  Undecoded* undecoded = nullptr;  // gets the frames, if another process is to decode them

  // These check the arguments.
  static Request steps(int64_t n, const SampleOptions& options);
  static Request sequences(int64_t n, int64_t length, const SequenceOptions& options);
  static Request of(int64_t n, const BatchesOptions& options);
  [[nodiscard]] uint64_t samples() const { return n * length.value_or(1); }
};

// What one store lends to whoever draws from it, alone or in a mix. All of it is thread-safe.
struct SamplingContext {
  HandleResources& resources;
  Priorities& priorities;
  ReaderPool& readers;
  RateLimiter* limiter;  // or null
  Seeds seeds;
};
// It keeps the store open, so hold it for one call only.
using SamplingContextRef = std::shared_ptr<SamplingContext>;

// What a store's steps weigh together, for drawing from several stores as from one.
struct Masses {
  uint64_t steps = 0;
  double total = 0;
  double least = 0;
  double largest_priority = 0;
};

// The steps that a source had at one moment, by position. Thread-safe.
class EpochSteps {
 public:
  virtual ~EpochSteps() = default;
  [[nodiscard]] virtual uint64_t size() const = 0;
  // Takes out those whose steps have gone since.
  virtual void keep_live(std::vector<uint64_t>& positions) const = 0;
  // Nothing if any has gone. It takes all from `request` but the count and the seed.
  [[nodiscard]] virtual std::optional<Batch> read(std::span<const uint64_t> positions,
                                                  const Request& request) const = 0;
};

// A store, a snapshot or a mix. Thread-safe.
struct Sampler::Source {
  virtual ~Source() = default;

  virtual Batch draw(const Request& request) = 0;
  virtual size_t update_priorities(std::span<const int64_t> ids, std::span<const double> priorities) = 0;
  // Whether priority updates can apply here. If so, it throws for those that would be refused.
  virtual bool takes_priorities(std::span<const double> priorities) = 0;
  virtual size_t update(const UpdateRequest& request) = 0;
  virtual std::shared_ptr<const EpochSteps> epoch_steps() = 0;
  virtual uint64_t size() = 0;
  [[nodiscard]] virtual int64_t id_tag() const { return 0; }  // see mix_ids.h
  virtual std::vector<Field> fields() = 0;
  // Appends those of its stores. The fields change only with one of them.
  virtual void list_schemas(std::vector<SchemaRef>& schemas) = 0;
  // Changes when batches drawn earlier no longer show the contents. It never waits.
  virtual uint64_t replacements() = 0;
  // Visits each store, with its share of `n` draws.
  virtual void each_store(int64_t n,
                          const std::function<void(const SamplingContextRef&, int64_t share)>& visit) = 0;
};

// A mix takes its seeds and its memory from its first store.
SamplingContextRef first_store(Sampler::Source& source);

// Of the source's first store that has its fields, or else of its first store.
SchemaRef first_complete_schema(Sampler::Source& source);

// Runs `draw` once the limiters admit the request. A draw that fails does not count.
Batch draw_admitted(Sampler::Source& source, const Request& request, const std::function<Batch()>& draw);

// How often this process is a forked copy; objects from an earlier generation have no threads.
uint64_t fork_generation();
void note_fork_in_child();

}  // namespace replaydb
