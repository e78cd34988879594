#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "replaydb/batch.h"

namespace replaydb {

// Owns zeroed memory that comes straight from the kernel. A page is resident once touched and leaves the
// process when freed, which malloc does not promise. The owner must synchronise access.
class Pages {
 public:
  enum class Use { handle, batch };  // a forked child inherits only the pages of batches

  Pages() = default;
  explicit Pages(size_t size, Use use = Use::handle);
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Pages();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] size_t size() const { return size_; }

  // Asks for huge pages, which suit memory that will be filled and then read at random.
  void prefer_huge_pages() const;

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

// Gives the whole pages from `used` to `size` back to the kernel; they are zero when next touched.
void discard_tail(std::byte* pages, size_t used, size_t size);

// Lends pages and reuses those that come back, because fresh pages cost more to fault in than to fill. The
// pool is thread-safe, and a loan may outlive it.
class PagePool {
 public:
  PagePool(size_t idle_limit, Pages::Use use);

  // The contents are unspecified.
  [[nodiscard]] std::shared_ptr<std::byte> lend(size_t bytes) const;
  [[nodiscard]] size_t idle_limit() const;
  [[nodiscard]] size_t idle_bytes() const;
  // Returns how much the memory budget must set aside for idle pages, if all current loans come back.
  [[nodiscard]] size_t reserved_bytes() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Makes the arrays of batches, and takes the large ones from the pool. Any thread may call it.
class ArrayPool : public PagePool {
 public:
  explicit ArrayPool(size_t idle_limit) : PagePool(idle_limit, Pages::Use::batch) {}

  // The contents are unspecified.
  Array make(DType dtype, Shape shape) const;
};

}  // namespace replaydb
