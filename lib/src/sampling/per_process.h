#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "base/fork.h"

namespace replaydb {

// Owns an object that a forked child makes anew on first use. Thread-safe without a lock, since a fork could
// leave a lock held. The child never destroys its parent's object, whose threads are gone and whose state may
// be half changed.
template <class T>
class PerProcess {
 public:
  explicit PerProcess(std::unique_ptr<T> first) : newest_(new Made{fork_count(), std::move(first)}) {}
  ~PerProcess() {
    if (if_made() != nullptr) delete newest_.load();
  }
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;

  // `remake(inherited)` returns a std::unique_ptr<T>. Several threads may run it, and one result is kept.
  T& get(auto&& remake) {
    Made* made = newest_;
    if (made->forks == fork_count()) return *made->object;
    auto own = std::make_unique<Made>(Made{fork_count(), remake(std::as_const(*made->object))});
    return *(newest_.compare_exchange_strong(made, own.get()) ? own.release() : made)->object;
  }

  // Returns null in a child that has not made its own object yet.
  [[nodiscard]] T* if_made() const {
    const Made* made = newest_;
    return made->forks == fork_count() ? made->object.get() : nullptr;
  }

 private:
  struct Made {
    uint64_t forks;
    std::unique_ptr<T> object;
  };

  std::atomic<Made*> newest_;
};

}  // namespace replaydb
