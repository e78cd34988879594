#pragma once

#include <cstdint>

#include "replaydb/units.h"

// All that differs in stores of format 1, which release 0.1 wrote. Such a store is never converted: the first
// commit only upgrades its root and its manifest, and its values stay as they are. Code that may meet an old
// value therefore asks these functions. docs/format.md describes the bytes. Any thread may call them.
//
// Records of format 1 lack every extension, which therefore decodes as zeros.
namespace replaydb::format_1 {

// Each tile of a frame had this many raw bytes, so a pixel could straddle two tiles.
inline constexpr size_t kCutBytes = 128 * kKiB;

// The reference to a frame of several tiles has the frame's raw size, and not the stored size of the tiles.
constexpr bool has_stored_size(size_t value_bytes, size_t planes) {
  return value_bytes <= planes * kCutBytes;
}

// There were no colour frames.
constexpr bool allows_frame(bool is_colour) { return !is_colour; }

// A copy that was made on a machine with larger pages did not pad its small segments. LMDB keeps such a value
// in a tree page, which moves with each commit, so the table of segments must not remember or share its
// offset.
constexpr bool segment_may_move(bool has_own_pages) { return !has_own_pages; }

// A root did not name its LMDB transaction, so it cannot be checked against LMDB's meta page.
constexpr bool root_lacks_transaction(uint64_t transaction) { return transaction == 0; }

// A segment did not list the codecs of its tiles.
constexpr bool lacks_codecs(uint32_t codecs, uint64_t stored_bytes) {
  return codecs == 0 && stored_bytes > 0;
}

// A root had a flag of 0 or 1 where later roots have this marker. Release 0.1 refuses the marker, so a handle
// of that release stops even if it was opened before the upgrade. When an Edit finds a root without the
// marker, it also upgrades the manifest, after which release 0.1 refuses to open the store.
inline constexpr uint8_t kUpgradedRootMarker = 2;

}  // namespace replaydb::format_1
