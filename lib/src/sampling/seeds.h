#pragma once

#include "base/mutex.h"
#include "base/random.h"

namespace replaydb {

// The seeds of a handle's draws, one after the other. A checkpoint saves where they are. Thread-safe.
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
  // For a draw that failed, so that it changes no later one. Too late once another has been taken.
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
