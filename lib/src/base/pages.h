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

// Makes the arrays of batches. Large ones that the caller lets go are reused, because fresh pages cost more
// to fault in than to fill. Thread-safe; arrays may outlive it.
class ArrayPool {
 public:
  explicit ArrayPool(size_t idle_limit);

  // The contents are unspecified.
  Array make(DType dtype, Shape shape) const;
  [[nodiscard]] size_t idle_bytes() const;
  // What the budget must set aside, given the arrays made so far.
  [[nodiscard]] size_t reserved_bytes() const;

 private:
  struct Shelf;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace replaydb
