#pragma once

#include <unordered_map>

#include "base/mutex.h"
#include "base/pages.h"
#include "codec/tile_source.h"

// Tiles outside any store, on their way to another process.
namespace replaydb {

struct AddressedTile {
  uint64_t address = 0;
  ByteSpan bytes;
  void fields(auto& io) { io(address, bytes); }
};

// Owns copies of tiles, one for each address. Any number of threads may put() at once; the other calls need
// the bag to themselves.
class TileSet {
 public:
  // The pool must outlive it.
  explicit TileSet(const PagePool& pool) : pool_(pool) {}

  void put(uint64_t address, ByteSpan tile);
  [[nodiscard]] ByteSpan find(uint64_t address) const;    // empty if it has none
  [[nodiscard]] std::vector<AddressedTile> list() const;  // by address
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

// Reads what TileSet::list() gave. It borrows the list.
class ListedTiles : public TileSource {
 public:
  void use(std::span<const AddressedTile> tiles) { tiles_ = tiles; }
  ByteSpan fetch(uint64_t address, size_t size, Purpose purpose) override;

 private:
  std::span<const AddressedTile> tiles_;
};

}  // namespace replaydb
