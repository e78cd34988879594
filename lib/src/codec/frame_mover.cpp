#include "codec/frame_mover.h"

namespace replaydb {
namespace {

auto place_of(FrameMemory& memory, uint64_t sent_address) {
  return std::ranges::lower_bound(memory.moved, sent_address, {}, &MovedTile::sent_address);
}

std::optional<MovedTile> find_moved(FrameMemory& memory, uint64_t sent_address) {
  const auto found = place_of(memory, sent_address);
  return found != memory.moved.end() && found->sent_address == sent_address ? std::optional(*found)
                                                                            : std::nullopt;
}

MovedTile record_moved(FrameMemory& memory, const MovedTile& tile) {
  const auto place = place_of(memory, tile.sent_address);
  if (place != memory.moved.end() && place->sent_address == tile.sent_address) return *place = tile;
  return *memory.moved.insert(place, tile);
}

}  // namespace

uint64_t FrameMover::move(const Schema& schema, std::span<const AddressedTile> sent, FrameMemory& memory,
                          std::byte* row) {
  memory.age(heap_.next_address());
  uint64_t oldest = UINT64_MAX;
  for (const size_t index : schema.framed) {
    const ColumnSpec& column = schema.columns[index];
    for (size_t plane = 0; column.present_in(row) && plane < column.planes; ++plane) {
      FrameRef ref = FrameRef::at(row + column.offset, plane);
      if (FrameCursor(column, ref).bytes_left == 0) continue;
      const auto known = find_moved(memory, ref.address);
      const MovedTile first = known && known->starts_frame ? *known : move_frame(column, ref, sent, memory);
      ref.address = first.address;
      save(row + column.offset + plane * sizeof(FrameRef), ref);
      oldest = std::min(oldest, first.oldest_address);
    }
  }
  return oldest;
}

MovedTile FrameMover::move_frame(const ColumnSpec& column, FrameRef ref, std::span<const AddressedTile> sent,
                                 FrameMemory& memory) {
  sent_.use(sent);
  struct PendingTile {
    uint64_t sent_address;
    ByteSpan bytes;
    std::optional<uint64_t> key_address{};
  };
  // Key tiles are appended first, since a frame's own tiles must be consecutive.
  std::vector<PendingTile> tiles;
  uint64_t oldest = UINT64_MAX;
  reader_.each_needed({column, ref},
                      [&](uint64_t sent_address, const Tile& tile, TileSource::Purpose purpose) {
                        if (purpose == TileSource::Purpose::tile)
                          return void(tiles.push_back({sent_address, tile.bytes()}));
                        if (has_key_tile(tile.codec())) fail_frame();
                        auto key = find_moved(memory, sent_address);
                        if (!key) {
                          const uint64_t address = append(column, tile.bytes(), {});
                          key = record_moved(memory, {sent_address, address, address});
                        }
                        tiles.back().key_address = key->address;
                        oldest = std::min(oldest, key->address);
                      });
  const uint64_t first_address = heap_.next_address();
  for (const auto& [sent_address, bytes, key_address] : tiles) {
    const uint64_t address = append(column, bytes, key_address);
    if (!key_address) record_moved(memory, {sent_address, address, address});
  }
  return record_moved(memory, {ref.address, first_address, std::min(oldest, first_address), 0, true});
}

uint64_t FrameMover::append(const ColumnSpec& column, ByteSpan tile, std::optional<uint64_t> key_address) {
  const uint64_t address = heap_.next_address();
  tile_.assign(tile.begin(), tile.end());
  if (key_address) save(&tile_[sizeof(TileHeader)], static_cast<uint32_t>(address - *key_address));
  seal_tile(codec_of(tile), address, tile_);
  heap_.append_tile(tile_, column.frame_owner());
  return address;
}

}  // namespace replaydb
