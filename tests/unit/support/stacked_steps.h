#pragma once

#include <algorithm>
#include <cstring>

#include "replaydb/replaydb.h"

// These steps are small, and their observation is a stack of four frames. A step's `t` determines all of its
// values.
namespace replaydb::test {

inline constexpr size_t kSide = 24;
inline constexpr size_t kStack = 4 * kSide * kSide;

// Returns the frames t to t + 3. Each frame differs from the one before in a few pixels of a noisy
// background.
inline std::vector<uint8_t> stack_at(int64_t t) {
  std::vector<uint8_t> stack(kStack);
  for (size_t frame = 0; frame < 4; ++frame) {
    uint8_t* pixels = &stack[frame * kSide * kSide];
    for (size_t i = 0; i < 200; ++i) pixels[i] = static_cast<uint8_t>(i * i * 31 >> 2);
    const int64_t time = t + static_cast<int64_t>(frame);
    std::memcpy(pixels + 300, &time, sizeof time);
  }
  return stack;
}

// Episodes end at every tenth step.
inline void add_step(const Store& store, int64_t t, int64_t stream = 0) {
  const Shape shape = {4, kSide, kSide};
  const auto obs = stack_at(t);
  const auto next = stack_at(t + 1);
  store.add({Value::array("obs", obs.data(), shape), Value::array("next_obs", next.data(), shape),
             Value::scalar("t", t), Value::scalar("reward", 1.0F), Value::scalar("done", t % 10 == 9)},
            {.stream = stream});
}

inline std::vector<int64_t> times_in(const Batch& batch) {
  if (batch.ids.size() == 0) return {};
  const auto times = batch["t"].as<int64_t>();
  return {times.begin(), times.end()};
}

inline bool frames_match(const Batch& batch) {
  for (size_t row = 0; const int64_t t : batch["t"].as<int64_t>()) {
    if (!std::ranges::equal(batch["obs"].as<uint8_t>().subspan(row++ * kStack, kStack), stack_at(t)))
      return false;
  }
  return true;
}

}  // namespace replaydb::test
