#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "replaydb/batch.h"

namespace replaydb {

// Names of fields, or of dicts of fields. Unset means all.
using FieldNames = std::optional<std::vector<std::string>>;

// Gives a field, or a dict of fields, an axis after the batch's axes. The new axis has the field's values at
// these distances from the drawn step.
struct FieldOffsets {
  std::string name;
  std::vector<int64_t> steps;
};
using Offsets = std::vector<FieldOffsets>;

struct SampleOptions {
  int64_t n_step = 1;
  double gamma = 0.99;
  double beta = 0.4;
  FieldNames fields{};
  std::optional<uint64_t> seed{};  // the draw then depends only on the seed and the store's contents
  Offsets offsets{};
};

struct SequenceOptions {
  bool across_episodes = false;
  bool pad = false;
  double beta = 0.4;
  FieldNames fields{};
  std::optional<uint64_t> seed{};
};

struct BatchesOptions {
  int64_t prefetch = 2;  // fewer batches are queued if they do not fit the memory budget
  SampleOptions steps{};
  std::optional<int64_t> length{};  // set for sequences, which take the options below
  SequenceOptions sequences{};
};

// An endless supply of batches, drawn ahead by a native thread. It keeps its source alive.
class Batches {
 public:
  struct Impl;
  explicit Batches(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  // Throws what sampling threw, and can be called again afterwards.
  Batch next();
  void close();

 private:
  std::shared_ptr<Impl> impl_;
};

struct EpochOptions : BatchesOptions {  // sequences must be padded
  bool shuffle = true;
};

// The batches of one pass over the steps that were live at its start, drawn ahead as Batches are.
class Epoch {
 public:
  Epoch(std::shared_ptr<Batches::Impl> impl, uint64_t steps) : impl_(std::move(impl)), steps_(steps) {}

  std::optional<Batch> next();
  // Both counts are as of the start of the epoch.
  [[nodiscard]] uint64_t size() const;  // in batches
  [[nodiscard]] uint64_t steps() const { return steps_; }
  void close();

 private:
  std::shared_ptr<Batches::Impl> impl_;
  uint64_t steps_;
};

// The statistics of one field, which leave NaN out. The arrays are float64, with an item for each element, or
// for each channel of a picture.
struct FieldStats {
  std::string name;
  uint64_t count = 0;  // of the steps that have the field
  Array mean;
  Array std;
  Array min;
  Array max;
};

// What a Store, a View and a Mix have in common. Thread-safe; copies refer to the same object.
class Sampler {
 public:
  struct Source;

  // These throw EmptyError at once if they cannot succeed.
  Batch sample(int64_t n, const SampleOptions& options = {}) const;
  Batch sample_sequences(int64_t n, int64_t length, const SequenceOptions& options = {}) const;

  // Returns how many priorities were applied. Ids that are gone are skipped, and of duplicate ids the last
  // wins.
  size_t update_priorities(std::span<const int64_t> ids, std::span<const double> priorities) const;

  // Overwrites fields of stored steps, and returns how many steps it changed. A value's first axes are
  // `id_shape`, which by default is one axis over all the ids. A value without those axes applies to all the
  // steps. Ids that are gone and -1 are skipped, and of duplicate ids the last wins. Invalid input changes
  // nothing.
  size_t update(std::span<const int64_t> ids, std::span<const Value> values,
                const std::optional<Shape>& id_shape = {}) const;

  [[nodiscard]] Batches batches(int64_t n, const BatchesOptions& options = {}) const;
  [[nodiscard]] Epoch epoch(int64_t n, const EpochOptions& options = {}) const;
  // By default, this covers all fields that hold real numbers.
  [[nodiscard]] std::vector<FieldStats> field_stats(const FieldNames& fields = {}) const;
  [[nodiscard]] uint64_t size() const;

  // For the library's own use.
  explicit Sampler(std::shared_ptr<Source> source) : source_(std::move(source)) {}
  [[nodiscard]] const std::shared_ptr<Source>& source() const { return source_; }

 private:
  std::shared_ptr<Source> source_;
};

struct MixSource {
  std::string name;
  Sampler sampler;
  double share = 1;
};

// Returns a sampler that draws exact shares of each batch from several sources. A mix has ids of its own: a
// store, or a mix with other source names, throws std::invalid_argument for them, as the mix does for their
// ids. Unless a call brings a seed, the first source's random state is used.
Sampler mix(std::vector<MixSource> sources);

}  // namespace replaydb
