#pragma once

#include "codec/frame_ref.h"
#include "codec/tile_encoder.h"

// What a stream has just stored, and how a frame is found there. One thread at a time.
namespace replaydb {

// How far back in the heap a row may refer, and for how many steps one stored frame may be reused. Together
// they bound what eviction has to keep for later rows.
inline constexpr uint64_t kHeapReach = 256 * kMiB;
inline constexpr uint32_t kFrameReuseSteps = 32;

// A plane of a step, and the frame that holds it.
struct StoredPlane {
  Hash128 hash;                          // of its bytes before any coding
  uint64_t oldest_address = UINT64_MAX;  // its keys', or its own; this value means no plane
  FrameRef ref{};                        // with the size of its tiles
  uint16_t column = 0;
  uint8_t age = 0;
  uint8_t channel = 0;  // of a colour frame
};

// A tile that came from another process, and has got another address here.
struct MovedTile {
  uint64_t sent_address = 0;
  uint64_t address = 0;
  uint64_t oldest_address = 0;  // that it needs, or that its frame does if it starts one
  uint8_t age = 0;
  bool starts_frame = false;  // the frame's other tiles follow it
};

// What one stream's last step left for the next to refer to. Forgetting it costs only space.
struct FrameMemory {
  // Each has an item for each plane of the schema.
  std::vector<StoredPlane> planes;
  std::vector<std::vector<TileMemory>> tiles;
  std::vector<MovedTile> moved;  // in place of those two if the stream is encoded elsewhere; by sent address

  // Makes all a step older, and drops what is out of reach from that address.
  void age(uint64_t address);
  [[nodiscard]] uint64_t oldest_address() const;
  [[nodiscard]] size_t bytes() const;
};

// The planes of the last step and of this one so far, by their hashes, whichever leaves they are in.
class KnownPlanes {
 public:
  // Planes must stay in place until the next start().
  void start(const Schema& schema, std::span<const StoredPlane> last_step);
  void add(const StoredPlane& plane);

  // The first plane of a frame that `column` can use for those planes, one or three. Null if there is none.
  [[nodiscard]] const StoredPlane* find(const ColumnSpec& column, std::span<const Hash128> hashes) const;
  [[nodiscard]] bool has(Hash128 hash) const;

 private:
  // The slot of the first plane with that hash that `wanted` accepts, or else an empty one.
  [[nodiscard]] size_t probe(Hash128 hash, const auto& wanted) const;

  const Schema* schema_ = nullptr;
  std::vector<const StoredPlane*> slots_;
};

}  // namespace replaydb
