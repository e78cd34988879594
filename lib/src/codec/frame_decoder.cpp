#include "codec/frame_decoder.h"

namespace replaydb {
namespace {

// How many items are converted at a time, over all planes, so that the buffer stays in the CPU's cache.
constexpr size_t kItemsAtOnce = 32 * kKiB;
// Two columns that share a frame may have other columns between them.
constexpr size_t kFewestOutputsSearched = 8;

}  // namespace

size_t FrameDecoder::most_bytes(const Schema& schema) {
  size_t tile = 0;
  size_t band = 0;
  size_t cached = 0;
  for (const ColumnSpec& column : schema.columns) {
    if (!column.framed()) continue;
    const size_t frame =
        column.variable() ? kTileBytes : column.bytes / column.planes * (column.picture.in_threes ? 3 : 1);
    const size_t video_band = std::max(kVideoBandBytes, 3 * kBlockSide * column.picture.width);
    const size_t piece = std::min(frame, column.field.video  ? video_band
                                         : column.field.jpeg ? kLargestBand
                                                             : kTileBytes);
    size_t& largest = column.field.jpeg ? band : tile;  // bands of video have key tiles too
    largest = std::max(largest, piece);
    if (column.layout == Layout::interleaved) cached = std::max(cached, (column.planes + 1) * piece);
  }
  // A piece may be in memory three times: as read, as decoded and as converted.
  return (3 + 2 * TileReader::kCachedKeyTiles) * tile + 3 * band + cached;
}

FrameCursor FrameDecoder::Value::frame_at(size_t plane) const {
  const FrameRef ref = FrameRef::at(refs, plane);
  if (plane + ref.planes() > column.planes) fail_frame();
  return {column, ref};
}

void FrameDecoder::forget_tiles() {
  tiles_.forget_key_tiles();
  pieces_.forget();
  forget_outputs();
}

void FrameDecoder::decode(const ColumnSpec& column, const std::byte* refs, bool as_stored, std::byte* out) {
  const Value value{column, refs, as_stored ? column.stored_dtype : column.dtype(), out};
  column.layout == Layout::interleaved ? decode_interleaved(value) : decode_stacked(value);
}

bool FrameDecoder::is_all_bands(const ColumnSpec& column, const std::byte* refs) {
  for (size_t plane = 0; plane < column.planes; plane += FrameRef::at(refs, plane).planes()) {
    if (!tiles_.is_all_bands({column, FrameRef::at(refs, plane)})) return false;
  }
  return true;
}

void FrameDecoder::decode_stacked(const Value& value) {
  std::byte* out = value.out;
  for (size_t plane = 0; plane < value.column.planes;) {
    const FrameCursor cursor = value.frame_at(plane);
    const std::span frame(out, cursor.bytes_left / cursor.item_bytes * dtype_size(value.dtype));
    const Output output{cursor.address, frame, value.dtype};
    if (!copy_earlier(output, value.column.planes, out)) decode_frame(value, cursor, frame);
    outputs_[next_output_++ % outputs_.size()] = output;
    plane += cursor.ref.planes();
    out += frame.size();
  }
}

bool FrameDecoder::copy_earlier(const Output& output, size_t planes, std::byte* out) {
  const size_t searched = std::clamp(2 * planes, kFewestOutputsSearched, outputs_.size());
  for (size_t back = 1; back <= searched; ++back) {
    const Output& earlier = outputs_[(next_output_ - back) % outputs_.size()];
    if (earlier.address != output.address || earlier.bytes.size() != output.bytes.size() ||
        earlier.dtype != output.dtype)
      continue;
    copy_bytes(out, earlier.bytes);
    return true;
  }
  return false;
}

void FrameDecoder::decode_frame(const Value& value, FrameCursor cursor, std::span<std::byte> out) {
  const size_t planes = cursor.ref.planes();
  const size_t out_item = dtype_size(value.dtype);
  for (size_t at = 0; cursor.bytes_left > 0;) {
    const size_t bytes = tiles_.advance(cursor);
    if (out_item == cursor.item_bytes && (planes == 1 || bytes == out.size())) {
      tiles_.decode(cursor, out.subspan(at, bytes));
      at += bytes;
      continue;
    }
    if (out_item == cursor.item_bytes && tiles_.try_decode_planar(bytes, {&out[at], out.size() / planes})) {
      at += bytes / planes;
      continue;
    }
    piece_.resize(std::max(piece_.size(), bytes));
    tiles_.decode(cursor, std::span(piece_).first(bytes));
    const size_t count = bytes / planes / cursor.item_bytes;
    for (size_t plane = 0; plane < planes; ++plane)
      widen(value, {&piece_[plane * bytes / planes], cursor.ref.levels()}, count,
            &out[plane * out.size() / planes + at]);
    at += count * out_item;
  }
}

// Frames may be cut at different places, so each round goes as far as all their pieces reach.
void FrameDecoder::decode_interleaved(const Value& value) {
  const ColumnSpec& column = value.column;
  frames_.clear();
  for (size_t plane = 0; plane < column.planes; plane += frames_.back().cursor.ref.planes())
    frames_.push_back({value.frame_at(plane)});
  for (size_t at = 0; at < column.items / column.planes;) {
    runs_.clear();
    size_t count = kItemsAtOnce / column.planes / kBlockBytes * kBlockBytes;
    for (FrameProgress& frame : frames_) count = std::min(count, find_runs(frame, at, column.planes + 1));
    join_runs(value, count, value.out + at * column.planes * dtype_size(value.dtype));
    at += count;
  }
}

// Adds a run for each plane of the frame, from the item `at` on. Returns how many items each run has. It asks
// the cache for only one piece, so that a round never evicts a piece that the same round needs.
size_t FrameDecoder::find_runs(FrameProgress& frame, size_t at, size_t capacity) {
  FrameCursor& cursor = frame.cursor;
  const size_t planes = cursor.ref.planes();
  const size_t pixel_bytes = planes * cursor.item_bytes;
  if (at > 0 && at == frame.end) {
    cursor.address = frame.end_address;
    cursor.bytes_left -= (frame.end - std::exchange(frame.first, at)) * pixel_bytes;
  }
  const auto fits = [&](const CachedPiece& piece) {
    return piece.shrink == cursor.shrink && piece.bytes.size() <= cursor.bytes_left &&
           piece.bytes.size() % pixel_bytes == 0;
  };
  const auto decode = [&](CachedPiece& piece) {
    FrameCursor next = cursor;
    piece.bytes.resize(tiles_.advance(next));
    tiles_.decode(next, piece.bytes);
    piece.end_address = next.address;
    piece.shrink = cursor.shrink;
  };
  const CachedPiece& piece = pieces_.get(cursor.address, capacity, fits, decode);
  const size_t items = piece.bytes.size() / pixel_bytes;
  frame.end = frame.first + items;
  frame.end_address = piece.end_address;
  for (size_t plane = 0; plane < planes; ++plane)
    runs_.push_back(
        {&piece.bytes[(plane * items + at - frame.first) * cursor.item_bytes], cursor.ref.levels()});
  return frame.end - at;
}

void FrameDecoder::join_runs(const Value& value, size_t count, std::byte* out) {
  std::array<const std::byte*, kMaxPlanes> planes;  // NOLINT: only the column's are set and read
  const size_t out_item = dtype_size(value.dtype);
  const Levels levels = runs_[0].levels;
  if (std::ranges::any_of(runs_, [&](Run run) { return run.levels != levels; })) {
    piece_.resize(std::max(piece_.size(), runs_.size() * count * out_item));
    for (size_t plane = 0; plane < runs_.size(); ++plane) {
      widen(value, runs_[plane], count, &piece_[plane * count * out_item]);
      planes[plane] = &piece_[plane * count * out_item];
    }
    return kernels().join_planes(planes.data(), out, count, runs_.size(), out_item);
  }
  std::ranges::transform(runs_, planes.begin(), &Run::items);
  const size_t item = levels != Levels::none ? 1 : dtype_size(value.column.stored_dtype);
  if (item == out_item) return kernels().join_planes(planes.data(), out, count, runs_.size(), item);
  piece_.resize(std::max(piece_.size(), runs_.size() * count * item));
  kernels().join_planes(planes.data(), piece_.data(), count, runs_.size(), item);
  widen(value, {piece_.data(), levels}, runs_.size() * count, out);
}

// Converts a piece's items to the batch's dtype.
void FrameDecoder::widen(const Value& value, Run run, size_t count, std::byte* out) {
  const DType stored = value.column.stored_dtype;
  const size_t item = dtype_size(stored);
  if (run.levels == Levels::none) {
    if (stored == value.dtype) return copy_bytes(out, {run.items, count * item});
    cast_items(stored, run.items, value.dtype, out, count);
  } else if (stored == value.dtype) {
    kernels().levels_to_floats(run.items, out, count, item, run.levels);
  } else {
    stored_floats_.resize(kItemsAtOnce * item);
    for (size_t at = 0; at < count; at += kItemsAtOnce) {
      const size_t length = std::min(kItemsAtOnce, count - at);
      kernels().levels_to_floats(run.items + at, stored_floats_.data(), length, item, run.levels);
      cast_items(stored, stored_floats_.data(), value.dtype, out + at * dtype_size(value.dtype), length);
    }
  }
}

}  // namespace replaydb
