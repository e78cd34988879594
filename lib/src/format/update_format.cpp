#include "format/update_format.h"

// In the file, the entry of an overlay or a pack has the layout of a SegmentEntry, with most members zero.
namespace replaydb {
namespace {

uint32_t only_column(const SegmentEntry& stored) {
  if (stored.uses.size() != 1) fail<CorruptError>("the record of updates and drops is damaged");
  return stored.uses[0].column;
}

}  // namespace

OverlayEntry OverlayEntry::from(const SegmentEntry& stored) {
  return {stored.serial, stored.salt, only_column(stored), stored.first_seq, stored.rows, stored.row_bytes};
}

Bytes OverlayEntry::encode() const {
  return encode_record(SegmentEntry{.serial = serial,
                                    .salt = salt,
                                    .first_seq = first_seq,
                                    .rows = lines,
                                    .row_bytes = line_bytes,
                                    .uses = {{column}}});
}

PackEntry PackEntry::from(const SegmentEntry& stored) {
  if (stored.row_bytes != sizeof(PackRow)) fail<CorruptError>("pack {} is damaged", stored.serial);
  return {stored.serial, stored.salt, only_column(stored), stored.rows, stored.heap_bytes};
}

Bytes PackEntry::encode() const {
  return encode_record(SegmentEntry{.serial = serial,
                                    .salt = salt,
                                    .rows = rows,
                                    .row_bytes = sizeof(PackRow),
                                    .heap_bytes = blob_bytes,
                                    .heap = {{0, blob_bytes, 0, 0}},
                                    .uses = {{column}}});
}

}  // namespace replaydb
