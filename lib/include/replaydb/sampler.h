#pragma once

#include <array>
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

// Resizes the images of a field as they are read, to the pixels that Field::resize would have stored. The
// name covers what a Field's name covers. A lossy frame may be decoded at a smaller scale first.
struct FieldResize {
  std::string name;
  std::array<int64_t, 2> size;  // height, width
  bool operator==(const FieldResize&) const = default;
};
using Resize = std::vector<FieldResize>;

struct SampleOptions {
  int64_t n_step = 1;
  double gamma = 0.99;
  double beta = 0.4;
  FieldNames fields{};
  std::optional<uint64_t> seed{};  // the draw then depends only on the seed and the store's contents
  Offsets offsets{};
  Resize resize{};
  std::optional<int64_t> last{};  // draws among so many of the newest steps; in a mix, those of each source
  bool replace = true;            // false draws distinct steps, which a handle with priorities refuses
};

struct SequenceOptions {
  bool across_episodes = false;
  bool pad = false;
  double beta = 0.4;
  FieldNames fields{};
  std::optional<uint64_t> seed{};
  Resize resize{};
  std::optional<int64_t> last{};  // windows start among so many of the newest steps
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
  // With one seed and the same contents, the ranks get each step once between them, in equally many batches.
  int64_t rank = 0;
  int64_t world_size = 1;
  int64_t start = 0;       // skips so many of this rank's batches without reading them
  bool drop_last = false;  // leaves out the steps that do not fill a batch on every rank
};

// The batches of one pass over the steps that were live at its start, drawn ahead as Batches are.
class Epoch {
 public:
  Epoch(std::shared_ptr<Batches::Impl> impl, uint64_t size, uint64_t steps)
      : impl_(std::move(impl)), size_(size), steps_(steps) {}

  std::optional<Batch> next();
  // These count the batches and steps that this rank gets, as of the start of the epoch.
  [[nodiscard]] uint64_t size() const { return size_; }
  [[nodiscard]] uint64_t steps() const { return steps_; }
  void close();

 private:
  std::shared_ptr<Batches::Impl> impl_;
  uint64_t size_;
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
  Array quantiles{};  // if any were asked for, with those as its first axis
};

struct StatsOptions {
  std::vector<double> quantiles{};     // from 0 to 1; each result is within 0.001 of its rank
  std::optional<int64_t> max_steps{};  // of a larger source, reads a random sample with a fixed seed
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
  [[nodiscard]] std::vector<FieldStats> field_stats(const FieldNames& fields = {},
                                                    const StatsOptions& options = {}) const;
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

// With Shares::none, a mix ignores its sources' shares, and draws as from one store that holds all their
// steps.
enum class Shares { exact, none };

// Returns a sampler that draws from several sources, by default an exact share of each batch from each. A mix
// has ids of its own: a store, or a mix with other source names, throws std::invalid_argument for them, as
// the mix does for their ids. Unless a call brings a seed, the first source's random state is used.
Sampler mix(std::vector<MixSource> sources, Shares shares = Shares::exact);

}  // namespace replaydb
