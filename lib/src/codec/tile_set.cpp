#include "codec/tile_set.h"

#include "codec/tile.h"

namespace replaydb {

void TileSet::put(uint64_t address, ByteSpan tile) {
  constexpr size_t kBlockSize = 8 * kLargestTile;
  Lock lock(mutex_);
  if (tiles_.contains(address)) return;
  if (room_.size() < tile.size()) room_ = {blocks_.emplace_back(pool_.lend(kBlockSize)).get(), kBlockSize};
  const std::span<std::byte> copy = std::exchange(room_, room_.subspan(tile.size())).first(tile.size());
  tiles_.emplace(address, copy);
  bytes_ += tile.size();
  lock.unlock();
  copy_bytes(copy.data(), tile);
}

ByteSpan TileSet::find(uint64_t address) const {
  const auto found = tiles_.find(address);
  return found != tiles_.end() ? found->second : ByteSpan();
}

std::vector<AddressedTile> TileSet::list() const {
  std::vector<AddressedTile> listed;
  listed.reserve(tiles_.size());
  for (const auto& [address, bytes] : tiles_) listed.push_back({address, bytes});
  std::ranges::sort(listed, {}, &AddressedTile::address);
  return listed;
}

void TileSet::clear() {
  tiles_.clear();
  blocks_.clear();
  room_ = {};
  bytes_ = 0;
}

ByteSpan ListedTiles::fetch(uint64_t address, size_t size, Purpose /*purpose*/) {
  const auto found = std::ranges::lower_bound(tiles_, address, {}, &AddressedTile::address);
  if (found == tiles_.end() || found->address != address || found->bytes.size() < size)
    fail<CorruptError>("a frame is missing");
  return found->bytes.first(size);
}

}  // namespace replaydb
