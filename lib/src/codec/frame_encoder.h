#pragma once

#include <vector>

#include "codec/tile.h"
#include "schema/input.h"

namespace replaydb {

// How far back in the heap a row may refer, and for how many steps one stored frame may be reused. Together
// they bound what eviction has to keep for later rows.
inline constexpr uint64_t kHeapReach = 256 * kMiB;
inline constexpr uint32_t kFrameReuseSteps = 32;

// Where tiles go.
class HeapSink {
 public:
  virtual ~HeapSink() = default;
  [[nodiscard]] virtual uint64_t next_address() const = 0;
  virtual void append_tile(ByteSpan tile, size_t leaf) = 0;
};

// What one stream's last step left for the next to refer to. Forgetting it costs only space.
struct FrameMemory {
  struct Frame {
    Hash128 hash;
    FrameRef ref{};
    uint64_t oldest_address = UINT64_MAX;  // its key's, or its own
    uint32_t raw_bytes = 0;                // zero: no frame
    uint32_t age = 0;
  };
  struct KeyFrame {
    Bytes tile;
    uint64_t address = 0;
    uint32_t age = 0;
    uint32_t backoff_frames = 0;  // frames to store before trying a coding that did not pay
    bool incompressible = false;
  };

  std::vector<Frame> frames;  // one per plane of the schema
  std::vector<KeyFrame> keys;

  [[nodiscard]] uint64_t oldest_address() const;
  [[nodiscard]] size_t bytes() const;
};

// Stores the frames of a step that its stream has not just stored. Frames are recognised by a 128-bit hash.
class FrameEncoder {
 public:
  // Writes the step's frame references to `row`. Returns the oldest address that they need.
  uint64_t encode(const Schema& schema, std::span<const LeafBytes> step, FrameMemory& memory, HeapSink& heap,
                  std::byte* row);

  // Of a framed leaf of the step just encoded: equal for equal bytes.
  [[nodiscard]] static uint64_t fingerprint(const Leaf& leaf, const FrameMemory& memory);

 private:
  void store(ByteSpan raw, bool one_tile, size_t leaf, FrameMemory::KeyFrame& key, HeapSink& heap,
             FrameMemory::Frame& frame);
  size_t encode_alone(ByteSpan raw, uint64_t address, FrameMemory::KeyFrame& key);
  size_t encode_against(ByteSpan raw, uint64_t address, const FrameMemory::KeyFrame& key);

  std::vector<FrameMemory::Frame> current_;
  Bytes planes_;
  Bytes tile_ = Bytes(kLargestTile);
  Bytes key_bytes_;
  uint64_t key_address_ = UINT64_MAX;  // whose bytes those are
  Bytes difference_;
};

}  // namespace replaydb
