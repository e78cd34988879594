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

// JPEG blends the channels of a colour picture, which would ruin three grey pictures, so the planes must show
// that they are colours. Their edges must coincide, which those of unrelated or moved pictures do not. And
// they must differ over whole areas, whereas frames that have hardly moved differ only along their edges.
// Both limits lie just outside what cameras' colours give.
bool shows_colours(ByteSpan planes, size_t width) {
  const size_t size = planes.size() / 3;
  const PlaneContrast red = kernels().compare_planes(planes.data(), &planes[size], size, width);
  const PlaneContrast blue = kernels().compare_planes(&planes[2 * size], &planes[size], size, width);
  const auto least_area = static_cast<int64_t>(std::clamp<size_t>(width / 32, 2, 20));
  return 3 * red.unshared_edges <= red.edges && 3 * blue.unshared_edges <= blue.edges &&
         red.difference + blue.difference >= least_area * (red.unshared_edges + blue.unshared_edges);
}

}  // namespace

uint64_t FrameEncoder::encode(const Schema& schema, std::span<const ColumnBytes> step, FrameMemory& memory,
                              int64_t key_room, std::byte* row) {
  memory_ = &memory;
  key_room_ = key_room;
  memory.planes.resize(schema.planes);
  memory.tiles.resize(schema.planes);
  memory.age(heap_.next_address());
  current_.assign(schema.planes, {});
  known_.start(schema, memory.planes);
  uint64_t oldest = UINT64_MAX;
  for (const size_t index : schema.framed) {
    const ColumnSpec& column = schema.columns[index];
    const ColumnBytes& value = step[index];
    if (value.frames != nullptr) {
      move_column(column, *value.frames);
    } else if (!value.bytes.empty()) {
      was_lossy_ = value.was_lossy;
      encode_column(column, value.bytes);
    } else {
      continue;
    }
    for (size_t plane = 0; plane < column.planes; ++plane) {
      const StoredPlane& stored = current_[column.first_plane + plane];
      FrameRef ref = stored.ref;
      if (column.variable()) ref.bytes = value.bytes.size();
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
  if (column.layout == Layout::interleaved) {
    planes_.resize(planes.size());
    kernels().split_planes(planes.data(), planes_.data(), plane_bytes, column.items / column.planes,
                           column.planes, dtype_size(column.stored_dtype));
    planes = planes_;
  }
  hashes_.resize(column.planes);
  for (size_t plane = 0; plane < column.planes; ++plane)
    hashes_[plane] = kernels().hash128(&planes[plane * plane_bytes], plane_bytes);
  const auto frame_of = [&](size_t plane, size_t count) {
    return Frame{column, plane, std::span(hashes_).subspan(plane, count),
                 planes.subspan(plane * plane_bytes, count * plane_bytes)};
  };
  const auto encode_frame = [this](const Frame& frame) { return store(frame); };
  for (size_t plane = 0; plane < column.planes; ++plane) {
    const bool starts_three = column.picture.in_threes && plane % 3 == 0 && plane + 3 <= column.planes;
    if (starts_three && find_or_store(frame_of(plane, 3), encode_frame)) {
      plane += 2;
    } else {
      find_or_store(frame_of(plane, 1), encode_frame);
    }
  }
}

void FrameEncoder::move_column(const ColumnSpec& column, const EncodedFrames& frames) {
  hashes_.resize(column.planes);
  std::ranges::transform(frames.planes, hashes_.begin(), &EncodedFrames::Plane::identity);
  for (size_t plane = 0; plane < column.planes; plane += frames.planes[plane].ref.planes()) {
    FrameRef ref = frames.planes[plane].ref;
    find_or_store({column, plane, std::span(hashes_).subspan(plane, ref.planes()), {}}, [&](const Frame&) {
      const MovedTile first = mover_.move_frame(column, ref, frames.tiles, *memory_);
      ref.address = first.address;
      return std::optional<StoredPlane>({.oldest_address = first.oldest_address, .ref = ref});
    });
  }
}

// The planes of a frame stack recur one by one, but the channels of a colour picture do not.
bool FrameEncoder::looks_like_colour(const Frame& frame) const {
  const std::span<const Hash128> hashes = frame.hashes;
  return hashes[0] != hashes[1] && hashes[1] != hashes[2] && hashes[0] != hashes[2] &&
         std::ranges::none_of(hashes, [&](Hash128 hash) { return known_.has(hash); });
}

// Returns false for three planes that are better stored as three frames.
bool FrameEncoder::find_or_store(const Frame& frame, const auto& store_new) {
  const StoredPlane* known = known_.find(frame.column, frame.hashes);
  const std::optional<StoredPlane> stored = known != nullptr ? *known : store_new(frame);
  if (!stored) return false;
  const auto planes =
      std::span(current_).subspan(frame.column.first_plane + frame.plane, frame.hashes.size());
  for (size_t channel = 0; channel < planes.size(); ++channel) {
    planes[channel] = *stored;
    planes[channel].hash = frame.hashes[channel];
    planes[channel].channel = channel;
    if (known != nullptr) continue;
    planes[channel].column = frame.column.index;
    known_.add(planes[channel]);
  }
  return true;
}

std::optional<StoredPlane> FrameEncoder::store(const Frame& frame) {
  const ColumnSpec& column = frame.column;
  const uint64_t address = heap_.next_address();
  if (column.is_small_twin()) {
    const ByteSpan tile = store_code(column, Codec::raw, frame.bytes, TileMemory());
    return StoredPlane{
        .oldest_address = address,
        .ref = {.address = address, .is_format_2 = 1, .bytes = static_cast<uint32_t>(tile.size())}};
  }
  const bool colour = frame.hashes.size() == 3;
  // Earlier releases take any three planes of a JPEG field for one frame, so there they stay together.
  const bool may_split = colour && !column.field.jpeg;
  if (may_split && !looks_like_colour(frame)) return {};
  Frame coded = frame;
  size_t item = dtype_size(column.stored_dtype);
  const Levels levels =
      is_float(column.stored_dtype) ? narrow_to_levels(frame.bytes, item, narrowed_) : Levels::none;
  if (levels != Levels::none) {
    coded.bytes = narrowed_;
    item = 1;
  }
  const bool loses = is_lossy(column.field) && !was_lossy_;
  invariant(item == 1 || !is_lossy(column.field),
            "the floats of a lossy field are checked before they are coded");
  const bool is_grey =
      colour && loses && !(looks_like_colour(frame) && shows_colours(coded.bytes, column.picture.width));
  if (may_split && (is_grey || item > PictureShape::kLargestItem)) return {};
  const bool has_one_picture = std::ranges::count(frame.hashes, frame.hashes[0]) == 3;
  const Channels channels = is_grey && !has_one_picture ? Channels::apart : Channels::blended;
  const uint64_t oldest = loses ? store_bands(coded, channels) : store_tiles(coded, item);
  const FrameRef ref{address, static_cast<uint8_t>(levels), colour, true,
                     static_cast<uint32_t>(heap_.next_address() - address)};
  return StoredPlane{.oldest_address = oldest, .ref = ref};
}

// Returns the oldest address that the tiles need.
uint64_t FrameEncoder::store_tiles(const Frame& frame, size_t item) {
  const size_t planes = frame.hashes.size();
  const size_t plane_bytes = frame.bytes.size() / planes;
  const size_t cut = kCutBytes / planes;
  // Earlier releases copy a JPEG field's tiles without their key tiles, and a video field's keys are its
  // bands.
  int64_t no_key_room = -1;
  std::vector<TileMemory> no_keys;
  const bool has_keys = !is_lossy(frame.column.field);
  int64_t& key_room = has_keys ? key_room_ : no_key_room;
  std::vector<TileMemory>& memories =
      frame.column.field.video ? no_keys : memory_->tiles[frame.column.first_plane + frame.plane];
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

// Returns the oldest address that the bands need.
uint64_t FrameEncoder::store_bands(const Frame& frame, Channels channels) {
  const ColumnSpec& column = frame.column;
  const PlaneShape& shape = column.picture;
  const size_t planes = frame.hashes.size();
  const size_t plane_bytes = frame.bytes.size() / planes;
  const size_t row_bytes = shape.width * shape.channels;
  std::vector<TileMemory>& memories = memory_->tiles[column.first_plane + frame.plane];
  uint64_t oldest = heap_.next_address();
  Band band{0, shape.width, shape.channels * planes};
  const size_t most_rows = band_rows(band.row_bytes(), column.field.video ? kVideoBandBytes : kLargestBand);
  for (size_t row = 0, index = 0; row < plane_bytes / row_bytes; row += band.rows, ++index) {
    band.rows = std::min(most_rows, shape.height - row % shape.height);
    const std::byte* pixels = &frame.bytes[row * row_bytes];
    if (planes > 1) {
      const std::array rgb = {pixels, pixels + plane_bytes, pixels + 2 * plane_bytes};
      piece_.resize(band.bytes());
      kernels().join_planes(rgb.data(), piece_.data(), band.rows * band.width, planes, 1);
      pixels = piece_.data();
    }
    if (column.field.jpeg) {
      store_code(column, Codec::jpeg, jpeg_.encode(pixels, band, *column.field.jpeg, channels), TileMemory());
      continue;
    }
    if (index == memories.size()) memories.emplace_back();
    oldest = std::min(oldest, store_video_band(column, pixels, band, memories[index]));
  }
  return oldest;
}

// Returns the oldest address that the band needs.
uint64_t FrameEncoder::store_video_band(const ColumnSpec& column, const std::byte* pixels, Band band,
                                        TileMemory& memory) {
  const VideoHeader header{static_cast<uint16_t>(band.rows), static_cast<uint16_t>(band.width),
                           static_cast<uint8_t>(band.channels), static_cast<uint8_t>(*column.field.video)};
  if (const auto delta = video_.encode_delta(pixels, header, memory)) {
    store_code(column, Codec::video_delta, *delta, memory);
    return memory.key_address;
  }
  const uint64_t address = heap_.next_address();
  const ByteSpan tile = store_code(column, Codec::video_key, video_.encode_key(pixels, header), memory);
  video_.remember_key(pixels, tile, address, memory, key_room_);
  return address;
}

// Returns the code's tile, or nothing if the code took several.
ByteSpan FrameEncoder::store_code(const ColumnSpec& column, Codec codec, ByteSpan code,
                                  const TileMemory& memory) {
  const auto append = [&](Codec tile_codec, ByteSpan part) {
    const ByteSpan tile = tiles_.wrap(tile_codec, part, heap_.next_address(), memory);
    heap_.append_tile(tile, column.frame_owner());
    return tile;
  };
  if (code.size() <= kTileBytes) return append(codec, code);
  for (; code.size() > kTileBytes; code = code.subspan(kTileBytes))
    append(Codec::jpeg_part, code.first(kTileBytes));
  append(codec, code);
  return {};
}

}  // namespace replaydb
