#include "maintenance/step_reader.h"

namespace replaydb {

void StepReader::use(const Snapshot& snapshot) {
  rows_.use(&snapshot);
  tiles_.forget_snapshot();
  values_.resize(snapshot.schema()->columns.size());
}

RowHeader StepReader::start(const RowRef& place) {
  place_ = place;
  const std::byte* stored = rows_.fetch(place);
  row_.assign(stored, stored + rows_.snapshot().schema()->row_bytes);
  decoder_.forget_outputs();
  return load<RowHeader>(row_.data());
}

ColumnBytes StepReader::decoded(const ColumnSpec& column) {
  const StoredValue value = rows_.value(column, place_, row_.data());
  if (value.bytes == nullptr) return {};
  Bytes& bytes = values_[column.index].bytes;
  if (!column.framed()) {
    if (!rows_.snapshot().is_updated(column)) return {{value.bytes, column.bytes}, true};
    // An updated value is copied, since reading the next update may overwrite its bytes.
    bytes.assign(value.bytes, value.bytes + column.bytes);
    return {bytes, true};
  }
  const size_t size = column.variable() ? load<FrameRef>(value.bytes).bytes : column.bytes;
  if (size > kMaxStepBytes) fail_check(*place_.segment, "a length is damaged");
  bytes.resize(size);
  tiles_.read_frames(place_.segment, value.blob,
                     [&] { decoder_.decode(column, value.bytes, true, bytes.data()); });
  return {bytes, true};
}

ColumnBytes StepReader::encoded(const ColumnSpec& column, bool as_floats) {
  const StoredValue value = rows_.value(column, place_, row_.data());
  if (value.bytes == nullptr) return {};
  HeldValue& held = values_[column.index];
  held.tiles.clear();
  held.frames.planes.clear();
  const auto hold = [&](uint64_t address, const Tile& tile, TileSource::Purpose) {
    held.tiles.try_emplace(address, tile.bytes().begin(), tile.bytes().end());
  };
  tiles_.read_frames(place_.segment, value.blob, [&] {
    while (held.frames.planes.size() < column.planes) {
      FrameRef ref = FrameRef::at(value.bytes, held.frames.planes.size());
      if (held.frames.planes.size() + ref.planes() > column.planes) fail_frame();
      decoder_.tiles().each_needed({column, ref}, hold);
      if (as_floats && ref.levels() == Levels::none) ref.levels_code = static_cast<uint8_t>(Levels::whole);
      for (size_t channel = 0; channel < ref.planes(); ++channel)
        held.frames.planes.push_back({{hash64(bytes_of(ref), channel), ref.address}, ref});
    }
  });
  held.tile_list.clear();
  for (const auto& [address, tile] : held.tiles) held.tile_list.push_back({address, tile});
  held.frames.tiles = held.tile_list;
  return {.present = true, .frames = &held.frames};
}

}  // namespace replaydb
