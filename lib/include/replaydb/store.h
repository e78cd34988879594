#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "replaydb/batch.h"
#include "replaydb/episode.h"
#include "replaydb/field.h"
#include "replaydb/sampler.h"
#include "replaydb/units.h"

namespace replaydb {

enum class Mode {
  append,  // opens, or creates when a capacity (or kUnlimited) or max_disk is given
  create,  // throws ExistsError if a store is there
  read,
};

// Keeps sampling and adding in step across all handles that open the store with a limiter.
struct Limiter {
  double samples_per_insert = 1;
  uint64_t min_size = 1;    // sampling waits for this many steps; adding them is free
  double tolerance = 1000;  // how many samples either side may run ahead, give or take one call
  double timeout = 60;      // seconds until a blocked call throws TimeoutError
};

struct Options {
  std::optional<uint64_t> capacity{};  // or kUnlimited
  std::optional<uint64_t> max_disk{};
  uint64_t memory = uint64_t{256} << 20;
  std::optional<uint64_t> seed{};
  std::vector<Field> fields{};
  Mode mode = Mode::append;
  bool shared = false;
  std::optional<double> priority_alpha{};
  std::optional<double> priority_eps{};  // by default the store's own, or else 1e-6
  double commit_interval = 5.0;
  std::optional<int> threads{};
  std::optional<std::string> checkpoint{};  // with Mode::read
  std::optional<Limiter> limiter{};
  double busy_timeout = 30;  // seconds to wait for another writer's commit
  // With Mode::read: the handle stays at the commit that it opened, and writers keep those steps on disk.
  bool snapshot = false;
};

struct AddOptions {
  int64_t stream = 0;
  std::span<const double> priorities{};  // none, one for all steps, or one each
  std::span<const bool> is_first{};      // for extend: these steps begin an episode
  std::span<const int64_t> streams{};    // for extend: each step's stream, in place of `stream`
};

struct AddBatchOptions {
  std::span<const int64_t> streams{};  // by default, row i goes to stream i
  std::span<const bool> skip{};
  std::span<const double> priorities{};
};

struct Checkpoint {
  std::string name;
  uint64_t steps = 0;
  double time = 0;           // Unix seconds
  uint64_t state_bytes = 0;  // Store::state reads these bytes
  bool has_state = false;
  uint64_t serial = 0;  // tells checkpoints of the same name apart
};

enum class Operator { equal, not_equal, less, less_equal, greater, greater_equal, in };
Operator parse_operator(std::string_view text);  // "==", "!=", "<", "<=", ">", ">=" or "in"

// A condition on a scalar or text field. A step that lacks the field fails the condition.
struct Clause {
  using Operand = std::variant<int64_t, uint64_t, double, std::string>;

  std::string field;
  Operator test = Operator::equal;
  std::vector<Operand> operands{};  // one, unless the test is `in`
};

struct ViewOptions {
  std::vector<Clause> where{};  // all must hold
  std::optional<Episodes> episodes{};
};

// An episode is chosen if it meets all of these.
struct EpisodeOptions {
  std::vector<Clause> where{};
  std::optional<Match> match{};                   // by default any, but then see ids_to_drop()
  std::optional<std::vector<int64_t>> numbers{};  // -1 is the newest; one out of range throws NotFoundError
  // Names each episode by the id of any of its steps. Ids that are gone are skipped.
  std::optional<std::vector<int64_t>> ids{};
};

// As in SampleOptions. A batch has discounts only if `n_step` or `gamma` is set.
struct ReadOptions {
  std::optional<int64_t> n_step{};
  std::optional<double> gamma{};
  Resize resize{};
};

// What a Store and a View have in common: steps that can be read by position or id. A view counts only its
// own steps, but its offsets, sums and windows follow their episodes out of it.
class Readable : public Sampler {
 public:
  // Reads steps by position: 0 is the oldest step and -1 the newest.
  Batch at(std::span<const int64_t> positions, const FieldNames& fields = {}, const Offsets& offsets = {},
           const ReadOptions& options = {}) const;
  // Reads a range of positions. The bounds are clamped, as in a Python slice.
  Batch slice(int64_t start, int64_t stop, int64_t step = 1, const FieldNames& fields = {},
              const Offsets& offsets = {}, const ReadOptions& options = {}) const;
  // Throws NotFoundError for an id that is gone, or not in the view.
  Batch get(std::span<const int64_t> ids, const FieldNames& fields = {}, const Offsets& offsets = {},
            const ReadOptions& options = {}) const;
  // Reads the windows that start at these ids, padded to `length`.
  Batch get_sequences(std::span<const int64_t> ids, int64_t length, bool across_episodes = false,
                      const FieldNames& fields = {}, const Resize& resize = {}) const;

 protected:
  explicit Readable(std::shared_ptr<Source> source) : Sampler(std::move(source)) {}
};

// The steps of a store that meet some conditions. It follows later adds, updates and evictions, and keeps the
// handle alive. Thread-safe; copies are the same view.
class View : public Readable {
 public:
  // These work like the Store's calls. The condition that an episode's steps must meet is membership in the
  // view.
  [[nodiscard]] Episodes episodes(std::optional<Match> match = {}) const;
  [[nodiscard]] std::optional<Episode> next_episode(const std::optional<Episode>& previous = {},
                                                    std::optional<Match> match = {}) const;
  [[nodiscard]] bool meets(const Episode& episode, Match match = Match::any) const;
  // Returns options that make the same view on another handle, even if the episodes' first steps are gone.
  [[nodiscard]] ViewOptions options() const;

 private:
  friend class Store;
  using Readable::Readable;
};

struct Stats {
  uint64_t steps = 0;
  uint64_t added = 0;  // the steps ever added; clear() keeps the count, and restore() takes it back
  uint64_t episodes = 0;
  uint64_t raw_bytes = 0;     // the live steps as plain arrays
  uint64_t live_bytes = 0;    // the live steps as they are stored; max_disk limits this
  uint64_t disk_bytes = 0;    // all files in the store's directory
  uint64_t memory_bytes = 0;  // how much of the memory budget is in use
  double cache_hit_rate = 0;
  double wait_seconds = 0;  // in Batches::next
  // The sum of the steps' masses, and the least mass, as this handle samples. A draw is proportional to the
  // mass. Without priorities, each step has mass 1.
  double total_mass = 0;
  double least_mass = 0;
};

// A handle on a store's directory. Thread-safe; copies are the same handle, and the last one closes it.
// A crash loses at most the steps since the last flush or `commit_interval`, and leaves no gaps.
// After fork() the child's handle reopens by itself, with a random stream of its own.
class Store : public Readable {
 public:
  static Store open(const std::filesystem::path& path, const Options& options = {});

  // These calls wait while the disk is behind. They return the new steps' ids, with -1 for a skipped row.
  // Invalid input adds nothing.
  int64_t add(std::span<const Value> step, const AddOptions& options = {}) const;
  int64_t add(std::initializer_list<Value> step, const AddOptions& options = {}) const {
    return add(std::span(step.begin(), step.size()), options);
  }
  std::vector<int64_t> add_batch(std::span<const Value> steps, const AddBatchOptions& options = {}) const;
  std::vector<int64_t> extend(std::span<const Value> steps, const AddOptions& options = {}) const;
  void end_episode(std::optional<int64_t> stream = {}) const;
  void flush() const;

  // Adds an optional field, which older steps lack until they are updated. The field needs a dtype, and its
  // shape is () by default. If the field exists already, the call does nothing.
  void add_field(const Field& field) const;
  // Drops the steps that the episodes have now, and returns how many. The drop is durable on return. Nothing
  // is dropped if ids_to_drop() refuses an episode. An open episode that has grown is first tested against
  // its condition again.
  uint64_t drop_episodes(Episodes episodes, std::optional<Match> match = {}) const;
  [[nodiscard]] View view(ViewOptions options) const;

  // Returns episodes in the order of their first steps. Episodes that `numbers` or `ids` name are found at
  // once, and other episodes lazily.
  [[nodiscard]] Episodes episodes(const EpisodeOptions& options = {}) const;
  // The first episode, or the one after `previous`.
  [[nodiscard]] std::optional<Episode> next_episode(const std::optional<Episode>& previous = {}) const;
  // The episode that holds a step.
  [[nodiscard]] Episode episode_of(int64_t id) const;
  Batch read(const Episode& episode, const FieldNames& fields = {}, const Offsets& offsets = {},
             const ReadOptions& options = {}) const;
  // Returns up to `count` ids of the step's episode, from that step on.
  [[nodiscard]] std::vector<int64_t> episode_ids(int64_t id, uint64_t count) const;
  [[nodiscard]] std::vector<int64_t> episode_ids(const Episode& episode) const;  // of its live steps

  // Returns the steps' priorities as this handle sees them. A step that is gone gives NaN.
  [[nodiscard]] std::vector<double> priorities(std::span<const int64_t> ids) const;

  void wait(uint64_t min_size, std::optional<double> timeout = {}) const;

  // If the store is empty and a checkpoint of that name has steps, this throws ExistsError unless `replace`
  // is set.
  Checkpoint checkpoint(const std::optional<std::string>& name = {},
                        std::optional<std::span<const std::byte>> state = {}, bool replace = false) const;
  Checkpoint restore(const std::optional<std::string>& name = {}, bool cut = true) const;
  [[nodiscard]] std::vector<Checkpoint> checkpoints() const;                 // oldest first
  void state(const Checkpoint& checkpoint, std::span<std::byte> out) const;  // `out` has state_bytes
  void drop_checkpoint(const std::string& name) const;
  void clear(bool checkpoints = false) const;
  void resize(uint64_t capacity) const;  // or kUnlimited

  // The text of a JSON object that describes the store; "{}" if none was set. clear() and restore() keep it.
  [[nodiscard]] std::string metadata() const;
  // Replaces all the metadata, and is durable on return. Without its white space, the text may take 1 MiB.
  void set_metadata(std::string_view json) const;

  [[nodiscard]] Stats stats() const;
  // Returns every field, nested fields under their dotted names. The list is empty before the first step.
  [[nodiscard]] std::vector<Field> fields() const;
  [[nodiscard]] std::optional<uint64_t> capacity() const;
  [[nodiscard]] const std::filesystem::path& path() const;  // absolute

  // Flushes, and returns options that open this store in another process, with a seed of its own.
  [[nodiscard]] Options options_for_worker() const;

  // Flushes and releases everything. Later calls throw std::invalid_argument. If flushing throws, the handle
  // stays open with its steps, so that the call can be repeated; `discard` gives those steps up.
  void close(bool discard = false) const;
  [[nodiscard]] bool closed() const;

 private:
  using Readable::Readable;
};

// Flushes every open handle of the process, and throws the first failure.
void flush_all();

// Waits and long loops call `check` every few milliseconds. What it throws ends the call.
void set_interrupt_check(void (*check)());

std::string_view version();

}  // namespace replaydb
