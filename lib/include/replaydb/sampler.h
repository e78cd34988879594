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

struct SampleOptions {
  int64_t n_step = 1;
  double gamma = 0.99;
  double beta = 0.4;
  FieldNames fields{};
  std::optional<uint64_t> seed{};  // the draw then depends only on it and the contents
};

struct SequenceOptions {
  bool across_episodes = false;
  bool pad = false;
  double beta = 0.4;
  FieldNames fields{};
  std::optional<uint64_t> seed{};
};

struct BatchesOptions {
  int64_t prefetch = 2;  // fewer are queued if they do not fit the memory budget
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

// What a Store and a Mix have in common. Thread-safe; copies refer to the same object.
class Sampler {
 public:
  struct Source;

  // These throw EmptyError at once if they cannot succeed.
  Batch sample(int64_t n, const SampleOptions& options = {}) const;
  Batch sample_sequences(int64_t n, int64_t length, const SequenceOptions& options = {}) const;

  // Returns how many were applied. Ids that are gone are skipped; of duplicates the last wins.
  size_t update_priorities(std::span<const int64_t> ids, std::span<const double> priorities) const;

  [[nodiscard]] Batches batches(int64_t n, const BatchesOptions& options = {}) const;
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

// Draws exact shares of each batch from several sources. An id is `source's id * sources + source's index`.
// Unless a call brings a seed, the first source's random state is used.
Sampler mix(std::vector<MixSource> sources);

}  // namespace replaydb
