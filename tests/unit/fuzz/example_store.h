#pragma once

#include <fcntl.h>

#include <cstdlib>
#include <map>

#include "lmdb/directory.h"
#include "replaydb/replaydb.h"
#include "support/random_bytes.h"

// The targets that mutate records share a small store, and the calls that use all of it.
namespace replaydb::fuzz {

// Runs calls, and notes whether any was refused. The only acceptable refusals are replaydb's errors and
// std::invalid_argument, so any other exception goes on to fail the run.
class Outcome {
 public:
  void attempt(const std::function<void()>& call) {
    try {
      call();
    } catch (const Error&) {
      accepted_ = false;
    } catch (const std::invalid_argument&) {
      accepted_ = false;
    }
  }
  [[nodiscard]] bool accepted() const { return accepted_; }

 private:
  bool accepted_ = true;
};

// Owns a temporary directory for a store, and can put the store's files back as they once were.
class ScratchStore {
 public:
  ScratchStore() {
    std::string name = std::filesystem::temp_directory_path() / "replaydb-fuzz-XXXXXX";
    path_ = mkdtemp(name.data());
  }
  ~ScratchStore() { std::filesystem::remove_all(path_); }
  ScratchStore(const ScratchStore&) = delete;
  ScratchStore& operator=(const ScratchStore&) = delete;

  [[nodiscard]] const Path& path() const { return path_; }

  // No handle may be open during these two calls.
  void save_files() {
    for (const std::string_view name : {kDataFile, kIndexFile}) {
      const File file(path_ / name, O_RDONLY);
      files_[name] = file.read(0, file.size());
    }
  }
  void restore_files() const {
    for (const auto& [name, bytes] : files_) {
      const File file(path_ / name, O_RDWR);
      file.write(0, bytes);
      file.truncate(bytes.size());
    }
  }

 private:
  Path path_;
  std::map<std::string_view, Bytes> files_;
};

inline constexpr int64_t kExampleCapacity = 60;

// The timer never commits, so each run cuts the store into the same segments.
inline Options example_options() {
  return {.capacity = kExampleCapacity,
          .memory = kMiB,
          .seed = 1,
          .fields = {{.name = "note", .dtype = DType::text},
                     {.name = "points", .shape = Shape{kVariable, 2}, .dtype = DType::uint8},
                     {.name = "bonus", .shape = Shape{}, .dtype = DType::float32, .optional = true}},
          .priority_alpha = 1,
          .commit_interval = 3600,
          .threads = 1};
}

// A step has a column of each kind: in the row, framed, variable, text and optional. Episodes have five
// steps.
class ExampleStep {
 public:
  explicit ExampleStep(int64_t t, int64_t frame_bytes = 512)
      : t_(t),
        done_(t % 5 == 4),
        note_size_(t % 7),
        points_shape_{t % 4, 2},
        frame_shape_{frame_bytes},
        obs_(frame_at(t)),
        next_obs_(frame_at(t + 1)) {}

  // The values borrow from this step.
  [[nodiscard]] std::vector<Value> values() const {
    std::vector<Value> all = {Value::array("obs", pixels(obs_), frame_shape_),
                              Value::array("next_obs", pixels(next_obs_), frame_shape_),
                              Value::array("points", pixels(obs_), points_shape_),
                              Value::text("note", "example", note_size_),
                              Value::scalar("t", t_),
                              Value::scalar("reward", reward_),
                              Value::scalar("done", done_)};
    if (t_ % 2 == 0) all.push_back(Value::scalar("bonus", reward_));
    return all;
  }

  // These values update a column in the row, a framed column and the late column.
  [[nodiscard]] std::vector<Value> updates() const {
    return {Value::scalar("reward", reward_), Value::text("note", "updated", note_size_), label()};
  }
  [[nodiscard]] Value label() const { return Value::scalar("label", t_); }

 private:
  static const uint8_t* pixels(const Bytes& frame) { return reinterpret_cast<const uint8_t*>(frame.data()); }

  // The frames of an episode differ in one byte, so small ones are stored as patches against a key frame.
  [[nodiscard]] Bytes frame_at(int64_t t) const {
    Random random(frame_shape_[0] <= 512 ? t / 5 : t);
    Bytes frame = test::random_bytes(random, frame_shape_[0]);
    frame[0] = static_cast<std::byte>(t);
    return frame;
  }

  int64_t t_;
  float reward_ = 1;
  bool done_;
  int64_t note_size_;
  Shape points_shape_;
  Shape frame_shape_;
  Bytes obs_;
  Bytes next_obs_;
};

// Returns the ids of the new steps.
inline std::vector<int64_t> add_examples(const Store& store, int64_t begin, int64_t end,
                                         int64_t frame_bytes = 512) {
  std::vector<int64_t> ids;
  for (int64_t t = begin; t < end; ++t) ids.push_back(store.add(ExampleStep(t, frame_bytes).values()));
  return ids;
}

inline void add_late_column(const Store& store) { store.add_field({.name = "label", .dtype = DType::int64}); }

// Reads every byte that a caller may read, so that the sanitizers see an array that is too short.
inline void touch(const Batch& batch) {
  const auto touch_array = [](const Array& array) {
    if (array) std::ignore = Bytes(array.data.get(), array.data.get() + array.bytes());
  };
  for (const Array& array : {batch.ids, batch.weights, batch.mask, batch.is_first}) touch_array(array);
  for (const auto* group : {&batch.columns, &batch.discount, &batch.padded}) {
    for (const Column& column : *group) {
      for (const Array& array : {column.values, column.lengths, column.present}) touch_array(array);
      for (size_t i = 0; column.values.dtype == DType::text && i < column.lengths.size(); ++i)
        std::ignore = std::string(column.text(i));
    }
  }
}

// Reads the store in each way that finds steps differently.
inline void read_in_every_way(const Store& store, Outcome& outcome) {
  outcome.attempt([&] {
    const Batch all = store.slice(0, INT64_MAX);
    touch(all);
    if (all.ids) store.get(all.ids.as<int64_t>(), std::vector<std::string>{"t"});
  });
  outcome.attempt([&] { touch(store.sample(4, {.n_step = 3})); });
  outcome.attempt([&] { touch(store.sample_sequences(2, 3)); });
  outcome.attempt([&] { std::ignore = store.stats(); });
  outcome.attempt([&] {
    for (Episodes episodes = store.episodes(); const auto episode = episodes.next();) {
      if (episode->number % 4 == 0) std::ignore = store.episode_of(episode->last_id);
    }
  });
  outcome.attempt([&] { store.view({.where = {{"reward", Operator::greater, {0.0}}}}).sample(2); });
}

// Opens the store and runs `calls`. Steps that cannot be committed are then given up.
inline void with_handle(const Path& path, Mode mode, Outcome& outcome,
                        const std::function<void(const Store&)>& calls) {
  outcome.attempt([&] {
    Options options = example_options();
    options.mode = mode;
    const Store store = Store::open(path, options);
    outcome.attempt([&] { calls(store); });
    store.close(true);
  });
}

}  // namespace replaydb::fuzz
