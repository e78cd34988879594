#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace replaydb {

// Keeps the few decoded tiles that were used last, by address. One thread at a time.
template <class Decoded>
class TileCache {
 public:
  // `decode` fills the place of the one used longest ago, unless `fits` accepts one with that address. The
  // result stays in place until `places` others have been asked for, or the shelf grows.
  Decoded& get(uint64_t address, size_t capacity, const auto& fits, const auto& decode) {
    if (items_.size() < capacity) items_.resize(capacity);
    auto item = std::ranges::find(items_, address, &Item::address);
    if (item == items_.end()) item = std::ranges::min_element(items_, {}, &Item::used);
    item->used = ++clock_;
    if (item->address != address || !fits(item->decoded)) {
      item->address = UINT64_MAX;
      decode(item->decoded);
      item->address = address;
    }
    return item->decoded;
  }

  void forget() {
    for (Item& item : items_) item.address = UINT64_MAX;
  }

 private:
  struct Item {
    uint64_t address = UINT64_MAX;
    uint64_t used = 0;
    Decoded decoded;
  };

  std::vector<Item> items_;
  uint64_t clock_ = 0;
};

}  // namespace replaydb
