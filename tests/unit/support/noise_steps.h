#pragma once

#include "support/random_bytes.h"
#include "support/stacked_steps.h"
#include "support/with_directory.h"

// The frames of these steps do not compress, so three steps fill a segment at the least memory budget. Each
// step shares a frame with the step before it, which may lie in the previous segment.
namespace replaydb::test {

inline constexpr int64_t kNoiseBytes = 20'000;
inline constexpr uint64_t kLeastMemory = 1 << 20;

inline const uint8_t* noise_at(int64_t t) {
  static const Bytes noise = [] {
    Random random(1);
    return random_bytes(random, 8 * kNoiseBytes);
  }();
  return reinterpret_cast<const uint8_t*>(&noise[t % (7 * kNoiseBytes)]);
}

inline void add_noise(const Store& store, int64_t t, const AddOptions& options = {}) {
  const Shape shape = {kNoiseBytes};
  store.add({Value::array("obs", noise_at(t), shape), Value::array("next_obs", noise_at(t + 1), shape),
             Value::scalar("t", t), Value::scalar("reward", 1.0F), Value::scalar("done", t % 10 == 9)},
            options);
}

// Returns whether each row has the frames of its `t`. The batch must be drawn with gamma 1, so that a row's
// reward counts the steps of its n-step sum.
inline bool noise_matches(const Batch& batch) {
  for (size_t row = 0; row < batch.ids.size(); ++row) {
    const int64_t t = batch["t"].as<int64_t>()[row];
    const auto is = [&](const char* field, int64_t time) {
      return std::memcmp(&batch[field].as<uint8_t>()[row * kNoiseBytes], noise_at(time), kNoiseBytes) == 0;
    };
    if (!is("obs", t) || !is("next_obs", t + static_cast<int64_t>(batch["reward"].as<float>()[row])))
      return false;
  }
  return true;
}

}  // namespace replaydb::test
