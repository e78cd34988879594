#include "codec/frame_encoder.h"

#include "base/invariant.h"
#include "schema/levels.h"

namespace replaydb {
namespace {

PictureShape shape_of_tiles(PlaneShape plane, bool colour, size_t item, bool several_tiles) {
  if (plane.channels_first && several_tiles) plane = {.width = plane.width};
  if (plane.channels > PictureShape::kMaxChannels) plane = {.width = plane.width * plane.channels};
  if (plane.width > UINT16_MAX || item > PictureShape::kLargestItem) return {};
  return {.width = static_cast<uint16_t>(plane.width),
          .channels = static_cast<uint8_t>(colour ? 3 : plane.channels),
          .item_bytes = static_cast<uint8_t>(item),
          .channels_first = static_cast<uint8_t>(colour || plane.channels_first ? 1 : 0)};
}

}  // namespace

uint64_t FrameEncoder::encode(const Schema& schema, std::span<const ColumnBytes> step, FrameMemory& memory,
                              int64_t key_room, std::byte* row, const StoredJpeg& stored_jpeg) {
  memory_ = &memory;
  key_room_ = key_room;
  stored_jpeg_ = &stored_jpeg;
  memory.planes.resize(schema.planes);
  memory.tiles.resize(schema.planes);
  memory.age(heap_.next_address());
  current_.assign(schema.planes, {});
  known_.start(schema, memory.planes);
  uint64_t oldest = UINT64_MAX;
  for (const size_t index : schema.framed) {
    const ColumnSpec& column = schema.columns[index];
    ByteSpan bytes = step[index].bytes;
    if (bytes.empty()) continue;
    if (column.layout == Layout::interleaved) {
      planes_.resize(bytes.size());
      kernels().split_planes(bytes.data(), planes_.data(), bytes.size() / column.planes,
                             column.items / column.planes, column.planes, dtype_size(column.stored_dtype));
      bytes = planes_;
    }
    was_jpeg_ = step[index].was_jpeg;
    encode_column(column, bytes);
    for (size_t plane = 0; plane < column.planes; ++plane) {
      const StoredPlane& stored = current_[column.first_plane + plane];
      FrameRef ref = stored.ref;
      if (column.variable()) ref.bytes = bytes.size();
      save(row + column.offset + plane * sizeof(FrameRef), ref);
      oldest = std::min(oldest, stored.oldest_address);
    }
  }
  memory.planes.swap(current_);
  return oldest;
}

uint64_t FrameEncoder::fingerprint(const ColumnSpec& column, const FrameMemory& memory) {
  uint64_t combined = 0;
  for (const StoredPlane& plane : std::span(memory.planes).subspan(column.first_plane, column.planes))
    combined = hash64(bytes_of(plane.hash), combined);
  return combined;
}

void FrameEncoder::encode_column(const ColumnSpec& column, ByteSpan planes) {
  const size_t plane_bytes = planes.size() / column.planes;
  hashes_.resize(column.planes);
  for (size_t plane = 0; plane < column.planes; ++plane)
    hashes_[plane] = kernels().hash128(&planes[plane * plane_bytes], plane_bytes);
  const auto frame_of = [&](size_t plane, size_t count) {
    return Frame{column, plane, std::span(hashes_).subspan(plane, count),
                 planes.subspan(plane * plane_bytes, count * plane_bytes)};
  };
  for (size_t plane = 0; plane < column.planes; ++plane) {
    const bool starts_three = column.picture.in_threes && plane % 3 == 0 && plane + 3 <= column.planes;
    if (starts_three && find_or_store(frame_of(plane, 3))) {
      plane += 2;
    } else {
      find_or_store(frame_of(plane, 1));
    }
  }
}

// The planes of a frame stack recur one by one, but the channels of a colour picture do not.
bool FrameEncoder::looks_like_colour(const Frame& frame) const {
  const std::span<const Hash128> hashes = frame.hashes;
  return hashes[0] != hashes[1] && hashes[1] != hashes[2] && hashes[0] != hashes[2] &&
         std::ranges::none_of(hashes, [&](Hash128 hash) { return known_.has(hash); });
}

// Returns false for three planes that are better stored as three frames.
bool FrameEncoder::find_or_store(const Frame& frame) {
  const StoredPlane* known = known_.find(frame.column, frame.hashes);
  const std::optional<StoredPlane> stored = known != nullptr ? *known : store(frame);
  if (!stored) return false;
  const auto planes =
      std::span(current_).subspan(frame.column.first_plane + frame.plane, frame.hashes.size());
  for (size_t channel = 0; channel < planes.size(); ++channel) {
    planes[channel] = *stored;
    planes[channel].hash = frame.hashes[channel];
    planes[channel].channel = channel;
    if (known == nullptr) known_.add(planes[channel]);
  }
  return true;
}

std::optional<StoredPlane> FrameEncoder::store(const Frame& frame) {
  const ColumnSpec& column = frame.column;
  const bool colour = frame.hashes.size() == 3;
  if (colour && !column.field.jpeg && !looks_like_colour(frame)) return {};
  const uint64_t address = heap_.next_address();
  uint64_t oldest = address;
  Levels levels = Levels::none;
  if (column.field.jpeg && *stored_jpeg_) {
    levels = (*stored_jpeg_)(column, frame.plane, [&](const Tile& tile) {
      heap_.append_tile(tiles_.wrap(tile.codec(), tile.code(), heap_.next_address()), column.frame_owner());
    });
  } else {
    Frame coded = frame;
    size_t item = dtype_size(column.stored_dtype);
    if (is_float(column.stored_dtype)) levels = narrow_to_levels(frame.bytes, item, narrowed_);
    if (levels != Levels::none) {
      coded.bytes = narrowed_;
      item = 1;
    }
    if (column.field.jpeg) {
      invariant(item == 1, "the floats of a JPEG field are checked before they are coded");
      int64_t no_key_room = -1;  // a rewrite copies these tiles as they are, without key tiles
      was_jpeg_ ? void(store_tiles(coded, item, no_key_room)) : store_jpeg(coded);
    } else if (colour && item > PictureShape::kLargestItem) {
      return {};
    } else {
      oldest = store_tiles(coded, item, key_room_);
    }
  }
  const FrameRef ref{address, static_cast<uint8_t>(levels), colour, true,
                     static_cast<uint32_t>(heap_.next_address() - address)};
  return StoredPlane{.oldest_address = oldest, .ref = ref, .column = static_cast<uint16_t>(column.index)};
}

// Returns the oldest address that the tiles need.
uint64_t FrameEncoder::store_tiles(const Frame& frame, size_t item, int64_t& key_room) {
  const size_t planes = frame.hashes.size();
  const size_t plane_bytes = frame.bytes.size() / planes;
  const size_t cut = kCutBytes / planes;
  std::vector<TileMemory>& memories = memory_->tiles[frame.column.first_plane + frame.plane];
  memories.resize((plane_bytes + cut - 1) / cut);
  const PictureShape shape = shape_of_tiles(frame.column.picture, planes == 3, item, memories.size() > 1);
  uint64_t oldest = heap_.next_address();
  for (size_t at = 0; at < plane_bytes; at += cut) {
    const size_t length = std::min(cut, plane_bytes - at);
    ByteSpan raw = frame.bytes.subspan(at, length * planes);
    if (planes > 1 && memories.size() > 1) {
      piece_.resize(raw.size());
      for (size_t i = 0; i < planes; ++i)
        copy_bytes(&piece_[i * length], frame.bytes.subspan(i * plane_bytes + at, length));
      raw = piece_;
    }
    TileMemory& memory = memories[at / cut];
    heap_.append_tile(tiles_.encode(raw, shape, heap_.next_address(), memory, key_room),
                      frame.column.frame_owner());
    oldest = std::min(oldest, memory.key_address);
  }
  return oldest;
}

void FrameEncoder::store_jpeg(const Frame& frame) {
  const PlaneShape& shape = frame.column.picture;
  const size_t planes = frame.hashes.size();
  const size_t plane_bytes = frame.bytes.size() / planes;
  const size_t row_bytes = shape.width * shape.channels;
  Band band{0, shape.width, shape.channels * planes};
  for (size_t row = 0; row < plane_bytes / row_bytes; row += band.rows) {
    band.rows = std::min(band_rows(band.width, band.channels), shape.height - row % shape.height);
    const std::byte* pixels = &frame.bytes[row * row_bytes];
    if (planes > 1) {
      const std::array channels = {pixels, pixels + plane_bytes, pixels + 2 * plane_bytes};
      piece_.resize(band.bytes());
      kernels().join_planes(channels.data(), piece_.data(), band.rows * band.width, planes, 1);
      pixels = piece_.data();
    }
    for (ByteSpan file = jpeg_.encode(pixels, band, *frame.column.field.jpeg); !file.empty();) {
      const ByteSpan chunk = file.first(std::min(file.size(), kTileBytes));
      file = file.subspan(chunk.size());
      heap_.append_tile(
          tiles_.wrap(file.empty() ? Codec::jpeg : Codec::jpeg_part, chunk, heap_.next_address()),
          frame.column.frame_owner());
    }
  }
}

}  // namespace replaydb
