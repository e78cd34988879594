#pragma once

#include "codec/tile.h"
#include "schema/schema.h"

// How a row names its frames. A frame is a plane of a value, or three planes that make a colour picture.
namespace replaydb {

// Of a frame, in each tile but the last. Pixels of any size divide it.
inline constexpr size_t kCutBytes = 120 * kKiB;

// A row has one for each plane, so a colour frame's is there three times. Format 1 has zeros for the flags.
struct [[gnu::packed]] FrameRef {
  uint64_t address : 60;
  uint64_t levels_code : 2;  // if the tiles hold a byte for each float
  uint64_t is_colour : 1;    // each tile holds the same part of the three planes, one after another
  uint64_t is_format_2 : 1;
  // The raw size of a variable frame, and else the size of its tiles, so that one read fetches them. In
  // format 1, a frame of several tiles has its raw size here too.
  uint32_t bytes;

  [[nodiscard]] static FrameRef at(const std::byte* refs, size_t plane) {
    return load<FrameRef>(refs + plane * sizeof(FrameRef));
  }

  [[nodiscard]] Levels levels() const { return static_cast<Levels>(levels_code); }
  [[nodiscard]] size_t planes() const { return is_colour ? 3 : 1; }
  [[nodiscard]] size_t cut_bytes() const { return is_format_2 ? kCutBytes : kTileBytes; }
  [[nodiscard]] bool has_stored_size(const ColumnSpec& column) const {
    return !column.variable() && (is_format_2 || column.bytes <= column.planes * kTileBytes);
  }
};
static_assert(sizeof(FrameRef) == kFrameRefBytes);

}  // namespace replaydb
