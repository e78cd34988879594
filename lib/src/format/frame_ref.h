#pragma once

#include "format/format_1.h"
#include "schema/schema.h"

// How a row refers to its large values. This is plain data, which any thread may use.
//
// A large value is split into planes: the pictures of a frame stack, say, or the channels of an image. A
// frame is one plane, or three planes that make a colour picture. Frames are the unit of deduplication: a
// frame that recurs, as in obs and next_obs, is stored once and has several references. A frame is cut into
// tiles, which are compressed separately. Its address is that of its first tile (see segment_format.h).
namespace replaydb {

// How many of a frame's raw bytes go into each tile but the last. Pixels of any size divide this number.
inline constexpr size_t kCutBytes = 120 * kKiB;

// A row has a FrameRef for each plane, so the reference to a colour frame appears three times. In format 1,
// the flags are zero.
struct [[gnu::packed]] FrameRef {
  uint64_t address : 60;
  uint64_t levels_code : 2;  // a Levels: set if the tiles hold one byte for each float
  uint64_t is_colour : 1;    // each tile holds the same range of the three planes, one after another
  uint64_t is_format_2 : 1;
  // For a variable-length frame this is its raw size. Otherwise it is the stored size of its tiles, so that
  // one read fetches them. See also has_stored_size().
  uint32_t bytes;

  [[nodiscard]] static FrameRef at(const std::byte* refs, size_t plane) {
    return load<FrameRef>(refs + plane * sizeof(FrameRef));
  }

  [[nodiscard]] Levels levels() const { return static_cast<Levels>(levels_code); }
  [[nodiscard]] size_t planes() const { return is_colour ? 3 : 1; }
  [[nodiscard]] size_t cut_bytes() const { return is_format_2 ? kCutBytes : format_1::kCutBytes; }
  [[nodiscard]] bool has_stored_size(const ColumnSpec& column) const {
    return !column.variable() && (is_format_2 || format_1::has_stored_size(column.bytes, column.planes));
  }
};
static_assert(sizeof(FrameRef) == kFrameRefBytes);

}  // namespace replaydb
