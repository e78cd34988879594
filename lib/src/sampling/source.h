#pragma once

#include "replaydb/store.h"
#include "sampling/mix_ids.h"
#include "sampling/seeds.h"
#include "schema/schema.h"
#include "shared/rate_limiter.h"
#include "snapshot/resources.h"
#include "write/update_request.h"

namespace replaydb {

class FilteredSteps;
class Priorities;
class ReaderPool;
struct Undecoded;

// The arguments of one sampling call, for single steps or for sequences.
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
  Resize resize;
  uint64_t last = UINT64_MAX;
  bool replace = true;
  bool has_discounts = true;
  bool is_counted = true;        // in the handle's activity
  double least_mass = INFINITY;  // for importance weights: of the other stores in a mix without shares
  size_t workers = 0;            // limits the threads of a handle that has no setting; zero for no limit
  size_t longest_values = 0;     // if set, a read throws ValuesTooLong where a step needs more bytes for them
  Undecoded* undecoded = nullptr;  // gets the frames, if another process is to decode them

  // These functions throw if an argument is invalid.
  static Request steps(int64_t n, const SampleOptions& options);
  static Request sequences(int64_t n, int64_t length, const SequenceOptions& options);
  static Request of(int64_t n, const BatchesOptions& options);
  static Request read(const FieldNames& fields, const Offsets& offsets, const ReadOptions& options);
  [[nodiscard]] uint64_t samples() const { return n * length.value_or(1); }
  // Whether only some steps can start a row of the batch.
  [[nodiscard]] bool needs_whole_windows() const { return length > 1 && !pad; }
};

// The objects of one store that a draw needs, alone or in a mix. All of them are thread-safe.
struct SamplingContext {
  HandleResources& resources;
  Priorities& priorities;
  ReaderPool& readers;
  RateLimiter* limiter;  // or null
  Seeds seeds;
};
// A reference keeps the store open, so hold it for one call only.
using SamplingContextRef = std::shared_ptr<SamplingContext>;

using StoreVisitor = std::function<void(const SamplingContextRef&, int64_t share)>;

// The totals of a store's masses, for drawing from several stores as from one.
struct Masses {
  uint64_t steps = 0;
  double total = 0;
  double least = 0;
  double largest_priority = 0;
};

// The steps that a source had at one moment, such as the start of an epoch, numbered by positions from 0.
// Thread-safe.
class FixedSteps {
 public:
  virtual ~FixedSteps() = default;
  [[nodiscard]] virtual uint64_t size() const = 0;
  // Removes the positions whose steps have gone since that moment.
  virtual void keep_live(std::vector<uint64_t>& positions) const = 0;
  // Returns the steps at `positions`, or nothing if any of them has gone. The count and the seed of `request`
  // are ignored.
  [[nodiscard]] virtual std::optional<Batch> read(std::span<const uint64_t> positions,
                                                  const Request& request) const = 0;
};

// What a Sampler draws from: a store, a view or a mix. Thread-safe.
struct Sampler::Source {
  virtual ~Source() = default;

  virtual Batch draw(const Request& request) = 0;
  virtual size_t update_priorities(std::span<const int64_t> ids, std::span<const double> priorities) = 0;
  // Whether priority updates can apply to this source. If so, throws for priorities that would be refused.
  virtual bool takes_priorities(std::span<const double> priorities) = 0;
  virtual size_t update(const UpdateRequest& request) = 0;
  // Fixes the newest `last` steps of each store.
  virtual std::shared_ptr<const FixedSteps> fixed_steps(uint64_t last) = 0;
  // Returns the masses of what the request draws from, which are valid windows if it has a length. The
  // default serves a source with one store.
  virtual Masses masses(const Request& request);
  // Returns a view's steps, and null for other sources.
  virtual FilteredSteps* filtered() { return nullptr; }
  virtual uint64_t size() = 0;
  [[nodiscard]] virtual int64_t id_tag() const { return 0; }  // see mix_ids.h
  virtual std::vector<Field> fields() = 0;
  // Appends the schemas of the source's stores. fields() changes only when one of these schemas does.
  virtual void list_schemas(std::vector<SchemaRef>& schemas) = 0;
  // Returns a number that changes when batches drawn earlier no longer show the source's steps. Never waits.
  virtual uint64_t replacements() = 0;
  // Visits each store, with its share of `n` draws among the newest `last` steps. A caller that needs no
  // shares passes 0 for both.
  virtual void each_store(int64_t n, uint64_t last, const StoreVisitor& visit) = 0;
};

// A mix takes its seeds and its memory from its first store.
SamplingContextRef first_store(Sampler::Source& source);

// Returns the request's seed, or else takes one from the source's first store.
uint64_t seed_for(Sampler::Source& source, const Request& request);

// Returns the schema of the source's first store that has its fields, or else of its first store.
SchemaRef first_complete_schema(Sampler::Source& source);

// Runs `draw` once the limiters admit the request. A draw that fails does not count.
Batch draw_admitted(Sampler::Source& source, const Request& request, const std::function<Batch()>& draw);

}  // namespace replaydb
