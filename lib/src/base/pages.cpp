#include "base/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <new>

#include "base/bytes.h"
#include "platform/platform.h"

namespace replaydb {

Pages::Pages(size_t size, Use use) : size_(round_up(std::max<size_t>(size, 1), kPageBytes)) {
  void* mapped = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  data_ = static_cast<std::byte*>(mapped);
  if (use == Use::handle) platform::keep_from_children(data_, size_);
}

Pages::~Pages() {
  if (data_ != nullptr) munmap(data_, size_);
}

void Pages::prefer_huge_pages() const {
  if (size_ >= 2 * kMiB) platform::prefer_huge_pages(data_, size_);
}

void discard_tail(std::byte* pages, size_t used, size_t size) {
  used = round_up(used, kPageBytes);
  if (used < size) platform::release_pages(pages + used, size - used);
}

struct PagePool::State {
  size_t idle_limit = 0;
  Pages::Use use{};
  pid_t owner = getpid();
  std::mutex mutex;
  std::vector<Pages> idle;  // oldest first
  std::atomic<size_t> idle_bytes = 0;
  std::atomic<size_t> lent_bytes = 0;

  Pages take(size_t size) {
    const std::lock_guard lock(mutex);
    const auto found =
        std::find_if(idle.rbegin(), idle.rend(), [&](const Pages& pages) { return pages.size() == size; });
    Pages pages;
    if (found == idle.rend()) {
      pages = Pages(size, use);
      if (use == Pages::Use::batch) pages.prefer_huge_pages();
    } else {
      pages = std::move(*found);
      idle.erase(std::next(found).base());
      idle_bytes -= size;
    }
    lent_bytes += size;
    return pages;
  }

  void give_back(Pages pages) {
    if (getpid() != owner) return;  // in a forked child, the mutex may be locked for good
    const std::lock_guard lock(mutex);
    lent_bytes -= pages.size();
    if (pages.size() > idle_limit) return;
    idle_bytes += pages.size();
    idle.push_back(std::move(pages));
    while (idle_bytes > idle_limit) {
      idle_bytes -= idle.front().size();
      idle.erase(idle.begin());
    }
  }
};

PagePool::PagePool(size_t idle_limit, Pages::Use use) : state_(std::make_shared<State>()) {
  state_->idle_limit = idle_limit;
  state_->use = use;
}

std::shared_ptr<std::byte> PagePool::lend(size_t bytes) const {
  auto pages = std::make_shared<Pages>(state_->take(round_up(bytes, kPageBytes)));
  return {pages->data(), [pages, weak = std::weak_ptr(state_)](std::byte*) {
            if (const auto state = weak.lock()) state->give_back(std::move(*pages));
          }};
}

size_t PagePool::idle_limit() const { return state_->idle_limit; }
size_t PagePool::idle_bytes() const { return state_->idle_bytes; }

size_t PagePool::reserved_bytes() const {
  return std::min(state_->idle_limit, state_->idle_bytes + state_->lent_bytes);
}

Array ArrayPool::make(DType dtype, Shape shape) const {
  constexpr size_t kAlignment = 64;
  constexpr size_t kSmallestPooled = 64 * kKiB;
  size_t bytes = dtype_size(dtype);
  for (const int64_t axis : shape) {
    if (__builtin_mul_overflow(bytes, static_cast<size_t>(axis), &bytes) || bytes >> 46 != 0)
      throw std::bad_alloc();
  }
  Array array{dtype, std::move(shape), nullptr};
  if (bytes < kSmallestPooled) {
    // Aligning by hand avoids aligned_alloc, which is slow and fragments the heap.
    auto* start = new std::byte[bytes + kAlignment];
    array.data = {start + -reinterpret_cast<uintptr_t>(start) % kAlignment,
                  [start](std::byte*) { delete[] start; }};
    return array;
  }
  // Sizes in steps of 1/32 let padded batches of varying length share buffers.
  array.data = lend(round_up(bytes, std::bit_floor(bytes) / 32));
  return array;
}

}  // namespace replaydb
