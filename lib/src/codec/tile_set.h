#pragma once

#include <unordered_map>

#include "base/mutex.h"
#include "base/pages.h"
#include "codec/tile_source.h"

// Holds and reads tiles that are on their way to or from another process, outside any store.
namespace replaydb {

struct AddressedTile {
  uint64_t address = 0;
  ByteSpan bytes;
  void fields(auto& io) { io(address, bytes); }
};

// Owns copies of tiles, one for each address. Any number of threads may call put() at once, but the other
// calls need exclusive access.
class TileSet {
 public:
  // The pool must outlive the set.
  explicit TileSet(const PagePool& pool) : pool_(pool) {}

  void put(uint64_t address, ByteSpan tile);
  [[nodiscard]] ByteSpan find(uint64_t address) const;    // empty if the tile is missing
  [[nodiscard]] std::vector<AddressedTile> list() const;  // sorted by address
  [[nodiscard]] size_t bytes() const { return bytes_; }
  void clear();

 private:
  const PagePool& pool_;
  Mutex mutex_;
  std::unordered_map<uint64_t, ByteSpan> tiles_;
  std::vector<std::shared_ptr<std::byte>> blocks_;
  std::span<std::byte> room_;
  size_t bytes_ = 0;
};

// Reads tiles from a list that TileSet::list() made. It borrows the list. One thread at a time.
class ListedTiles : public TileSource {
 public:
  void use(std::span<const AddressedTile> tiles) { tiles_ = tiles; }
  ByteSpan fetch(uint64_t address, size_t size, Purpose purpose) override;

 private:
  std::span<const AddressedTile> tiles_;
};

}  // namespace replaydb
