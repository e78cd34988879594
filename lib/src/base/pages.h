#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "replaydb/batch.h"

namespace replaydb {

// Zeroed memory straight from the kernel. It is resident once touched and leaves the process when freed,
// which malloc does not promise.
class Pages {
 public:
  enum class Use { handle, batch };  // a forked child inherits batches only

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

  // For memory that will be filled and read at random.
  void prefer_huge_pages() const;

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

// Gives the whole pages from `used` to `size` back to the kernel; they are zero when next touched.
void discard_tail(std::byte* pages, size_t used, size_t size);

// Lends pages and reuses those that are let go, because fresh ones cost more to fault in than to fill.
// Thread-safe; loans may outlive it.
class PagePool {
 public:
  PagePool(size_t idle_limit, Pages::Use use);

  // The contents are unspecified.
  [[nodiscard]] std::shared_ptr<std::byte> lend(size_t bytes) const;
  [[nodiscard]] size_t idle_limit() const;
  [[nodiscard]] size_t idle_bytes() const;
  // What the budget must set aside, given the loans so far.
  [[nodiscard]] size_t reserved_bytes() const;

 private:
  struct Shelf;
  std::shared_ptr<Shelf> shelf_;
};

// Makes the arrays of batches.
class ArrayPool : public PagePool {
 public:
  explicit ArrayPool(size_t idle_limit) : PagePool(idle_limit, Pages::Use::batch) {}

  // The contents are unspecified.
  Array make(DType dtype, Shape shape) const;
};

}  // namespace replaydb
