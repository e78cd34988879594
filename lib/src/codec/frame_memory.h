#pragma once

#include "codec/tile_encoder.h"
#include "format/frame_ref.h"

// What a stream (the steps of one env) has just stored, so that its next step can reuse frames and key tiles.
// Whoever encodes the stream owns its FrameMemory. One thread at a time.
namespace replaydb {

// How far back in the heap a row may refer, and for how many steps one stored frame may be reused. Together
// these limits bound the bytes that eviction has to keep for later rows.
inline constexpr uint64_t kHeapReach = 256 * kMiB;
inline constexpr uint32_t kFrameReuseSteps = 32;

// A plane of a step, and the frame that holds it.
struct StoredPlane {
  Hash128 hash;                          // of its bytes before any coding
  uint64_t oldest_address = UINT64_MAX;  // of the frame or its key tiles; this default means no plane
  FrameRef ref{};                        // with the size of its tiles
  uint16_t column = 0;
  uint8_t age = 0;
  uint8_t channel = 0;  // of a colour frame
};

// A tile that was encoded elsewhere, with the address that it was given in this store.
struct MovedTile {
  uint64_t sent_address = 0;
  uint64_t address = 0;
  uint64_t oldest_address = 0;  // that the tile needs, or its whole frame if `starts_frame`
  uint8_t age = 0;
  bool starts_frame = false;  // the frame's other tiles follow it
};

// What a stream's last step left for the next step to refer to. Forgetting it only costs disk space.
struct FrameMemory {
  // `planes` and `tiles` have an item for each plane of the schema.
  std::vector<StoredPlane> planes;
  std::vector<std::vector<TileMemory>> tiles;
  std::vector<MovedTile> moved;  // for frames that were encoded elsewhere; sorted by sent address

  // Ages every entry by one step, and drops those that are too old or too far behind `address`.
  void age(uint64_t address);
  // Forgets the frames, and the decoded pixels of the keys.
  void keep_only_key_tiles();
  [[nodiscard]] uint64_t oldest_address() const;
  [[nodiscard]] size_t bytes() const;
};

// A hash table of the planes of the previous step and of this step so far, over all columns.
class KnownPlanes {
 public:
  // The table points to the planes, so they must stay in place until the next start().
  void start(const Schema& schema, std::span<const StoredPlane> last_step);
  void add(const StoredPlane& plane);

  // Returns the first plane of a stored frame that has these one or three hashes, and that `column` would
  // decode in the same way. Returns null if there is no such frame.
  [[nodiscard]] const StoredPlane* find(const ColumnSpec& column, std::span<const Hash128> hashes) const;
  [[nodiscard]] bool has(Hash128 hash) const;

 private:
  // Returns the slot of the first plane with this hash that `wanted` accepts, or else an empty slot.
  [[nodiscard]] size_t probe(Hash128 hash, const auto& wanted) const;

  const Schema* schema_ = nullptr;
  std::vector<const StoredPlane*> slots_;
};

}  // namespace replaydb
