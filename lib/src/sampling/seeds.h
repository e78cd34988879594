#pragma once

#include "base/mutex.h"
#include "base/random.h"

namespace replaydb {

// The sequence of seeds for a handle's draws. A checkpoint saves the position in the sequence. Thread-safe.
class Seeds {
 public:
  struct Position {
    uint64_t seed = 0;
    uint64_t draws = 0;
    [[nodiscard]] uint64_t derived() const { return Random::derive(seed, draws); }
  };

  explicit Seeds(uint64_t seed) : next_{seed, 0} {}

  Position take() {
    const Lock lock(mutex_);
    return {next_.seed, next_.draws++};
  }
  // Returns the seed of a failed draw, so that the failure changes no later draw. Does nothing once another
  // seed has been taken.
  void put_back(Position taken) {
    const Lock lock(mutex_);
    if (next_.seed == taken.seed && next_.draws == taken.draws + 1) next_ = taken;
  }

  [[nodiscard]] Position position() const {
    const Lock lock(mutex_);
    return next_;
  }
  void move_to(Position position) {
    const Lock lock(mutex_);
    next_ = position;
  }

 private:
  mutable Mutex mutex_;
  Position next_ GUARDED_BY(mutex_);
};

}  // namespace replaydb
