#include "codec/frame_memory.h"

namespace replaydb {
namespace {

constexpr uint8_t kMaxKeyTileAge = 24;

static_assert(kMaxFields <= UINT16_MAX);

bool read_frames_alike(const ColumnSpec& a, const ColumnSpec& b) {
  return a.stored_dtype == b.stored_dtype && a.field.jpeg == b.field.jpeg && a.field.video == b.field.video &&
         (!is_lossy(a.field) || a.picture == b.picture);
}

}  // namespace

void FrameMemory::age(uint64_t address) {
  for (StoredPlane& plane : planes) {
    if (++plane.age > kFrameReuseSteps || address - plane.oldest_address > kHeapReach) plane = {};
  }
  for (std::vector<TileMemory>& of_plane : tiles) {
    for (TileMemory& tile : of_plane) {
      if (!tile.key_tile.empty() &&
          (++tile.key_age >= kMaxKeyTileAge || address - tile.key_address > kHeapReach))
        tile.forget_key();
    }
  }
  if (moved.empty()) return;
  for (MovedTile& tile : moved) ++tile.age;
  std::erase_if(moved, [&](const MovedTile& tile) {
    return tile.age > kFrameReuseSteps || address - tile.oldest_address > kHeapReach;
  });
}

void FrameMemory::keep_only_key_tiles() {
  planes.clear();
  for (TileMemory& tile : tiles | std::views::join) {
    if (tile.video) tile.video->pixels = Bytes();
  }
}

uint64_t FrameMemory::oldest_address() const {
  uint64_t oldest = UINT64_MAX;
  for (const StoredPlane& plane : planes) oldest = std::min(oldest, plane.oldest_address);
  for (const MovedTile& tile : moved) oldest = std::min(oldest, tile.oldest_address);
  for (const std::vector<TileMemory>& of_plane : tiles) {
    for (const TileMemory& tile : of_plane)
      oldest = std::min(oldest, tile.key_tile.empty() ? UINT64_MAX : tile.key_address);
  }
  return oldest;
}

size_t FrameMemory::bytes() const {
  size_t total = planes.size() * sizeof(StoredPlane) + moved.capacity() * sizeof(MovedTile);
  for (const std::vector<TileMemory>& of_plane : tiles) {
    total += sizeof(std::vector<TileMemory>) + of_plane.capacity() * sizeof(TileMemory);
    for (const TileMemory& tile : of_plane) total += tile.key_bytes();
  }
  return total;
}

size_t KnownPlanes::probe(Hash128 hash, const auto& wanted) const {
  for (size_t slot = hash.low;; ++slot) {
    slot &= slots_.size() - 1;
    if (slots_[slot] == nullptr || (slots_[slot]->hash == hash && wanted(*slots_[slot]))) return slot;
  }
}

void KnownPlanes::start(const Schema& schema, std::span<const StoredPlane> last_step) {
  schema_ = &schema;
  slots_.assign(std::bit_ceil(4 * schema.planes), nullptr);
  for (const StoredPlane& plane : last_step) {
    if (plane.oldest_address != UINT64_MAX) add(plane);
  }
}

void KnownPlanes::add(const StoredPlane& plane) {
  const auto is_same = [&](const StoredPlane& known) {
    return known.ref.address == plane.ref.address && known.channel == plane.channel;
  };
  slots_[probe(plane.hash, is_same)] = &plane;
}

const StoredPlane* KnownPlanes::find(const ColumnSpec& column, std::span<const Hash128> hashes) const {
  return slots_[probe(hashes[0], [&](const StoredPlane& known) {
    return known.channel == 0 && known.ref.planes() == hashes.size() &&
           std::ranges::equal(std::span(&known, hashes.size()), hashes, {}, &StoredPlane::hash) &&
           read_frames_alike(schema_->columns[known.column], column);
  })];
}

bool KnownPlanes::has(Hash128 hash) const {
  return slots_[probe(hash, [](const StoredPlane&) { return true; })] != nullptr;
}

}  // namespace replaydb
