#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace replaydb {

// A small LRU cache that owns decoded tiles, by address. One thread at a time.
template <class Decoded>
class TileCache {
 public:
  // Returns the entry for `address` if `fits` accepts it. Otherwise `decode` overwrites that entry, or the
  // least recently used one. The result is valid until `capacity` other addresses have been asked for, or the
  // cache grows.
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
