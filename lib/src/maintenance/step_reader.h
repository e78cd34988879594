#pragma once

#include <map>

#include "codec/frame_decoder.h"
#include "codec/frame_encoder.h"
#include "gather/stored_tiles.h"

namespace replaydb {

// Reads the values of one step at a time, as they are stored and with their updates. It owns those values,
// which are valid until the next start(). Each thread needs its own. Its calls throw CorruptError.
class StepReader {
 public:
  explicit StepReader(Cache& cache) : rows_(cache) {}

  // The snapshot must outlive all that is read from it.
  void use(const Snapshot& snapshot);
  [[nodiscard]] Rows& rows() { return rows_; }

  RowHeader start(const RowRef& place);
  ColumnBytes decoded(const ColumnSpec& column);
  // Checks and returns the frames of a lossy column without decoding them. With `as_floats`, the frames of a
  // uint8 column are marked to be read as floats.
  ColumnBytes encoded(const ColumnSpec& column, bool as_floats);

 private:
  struct HeldValue {
    Bytes bytes;
    std::map<uint64_t, Bytes> tiles;
    std::vector<AddressedTile> tile_list;
    EncodedFrames frames;
  };

  Rows rows_;
  StoredTiles tiles_{rows_};
  FrameDecoder decoder_{tiles_};
  RowRef place_;
  Bytes row_;
  std::vector<HeldValue> values_;  // for each column
};

}  // namespace replaydb
