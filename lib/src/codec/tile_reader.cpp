#include "codec/tile_reader.h"

namespace replaydb {

FrameCursor::FrameCursor(const ColumnSpec& column, const FrameRef& frame)
    : ref(frame), address(frame.address), may_be_jpeg(column.field.jpeg), shrink(column.shrink) {
  const size_t stored_item = dtype_size(column.stored_dtype);
  const size_t items = column.variable() ? ref.bytes / stored_item : column.items / column.planes;
  if (ref.levels() != Levels::none && !is_float(column.stored_dtype)) fail_frame();
  item_bytes = ref.levels() != Levels::none ? 1 : stored_item;
  bytes_left = items * item_bytes * ref.planes();
  is_one_tile = !may_be_jpeg && bytes_left <= ref.cut_bytes() && ref.has_stored_size(column);
  if ((!ref.is_format_2 && !format_1::allows_frame(ref.is_colour)) || (may_be_jpeg && item_bytes != 1))
    fail_frame();
}

Tile TileReader::take_tile(uint64_t& address, std::optional<size_t> size) {
  constexpr auto kPurpose = TileSource::Purpose::tile;
  if (!size) size = Tile::size_from_header(source_.fetch(address, sizeof(TileHeader), kPurpose).data());
  const Tile tile(source_.fetch(address, *size, kPurpose), address);
  address += *size;
  return tile;
}

size_t TileReader::advance(FrameCursor& cursor, const NeededTile& visit) {
  tile_address_ = cursor.address;
  tile_ =
      take_tile(cursor.address, cursor.is_one_tile ? std::optional(size_t{cursor.ref.bytes}) : std::nullopt);
  if (visit) visit(tile_address_, *tile_, TileSource::Purpose::tile);
  is_jpeg_ = cursor.may_be_jpeg && (tile_->codec() == Codec::jpeg || tile_->codec() == Codec::jpeg_part);
  const size_t bytes =
      is_jpeg_ ? advance_in_jpeg(cursor, visit) : std::min(cursor.bytes_left, cursor.ref.cut_bytes());
  cursor.bytes_left -= bytes;
  return bytes;
}

size_t TileReader::advance_in_jpeg(FrameCursor& cursor, const NeededTile& visit) {
  jpeg_parts_.clear();
  for (Tile tile = *tile_;;) {
    const bool whole = tile.codec() == Codec::jpeg;
    if (!whole && (tile.codec() != Codec::jpeg_part || jpeg_parts_.size() > kLargestJpeg)) fail_frame();
    jpeg_file_ = tile.code();
    if (whole && jpeg_parts_.empty()) break;
    jpeg_parts_.insert(jpeg_parts_.end(), jpeg_file_.begin(), jpeg_file_.end());
    jpeg_file_ = jpeg_parts_;
    if (whole) break;
    const uint64_t address = cursor.address;
    tile = take_tile(cursor.address);
    if (visit) visit(address, tile, TileSource::Purpose::tile);
  }
  band_ = jpeg_.measure(jpeg_file_);
  if (band_.rows % cursor.shrink != 0 || band_.width % cursor.shrink != 0) fail_frame();
  band_.rows /= cursor.shrink;
  band_.width /= cursor.shrink;
  if (band_.bytes() > cursor.bytes_left || (cursor.ref.is_colour && band_.channels != 3)) fail_frame();
  return band_.bytes();
}

void TileReader::decode(const FrameCursor& cursor, std::span<std::byte> out) {
  if (is_jpeg_ && !cursor.ref.is_colour) return jpeg_.decode(jpeg_file_, band_, out.data());
  if (is_jpeg_) return decode_jpeg_planar(out.data(), out.size() / 3);
  if (is_picture(tile_->codec())) return decode_picture(out.size(), {out.data()});
  if (!has_key_tile(tile_->codec())) return tile_->decode(out, picture_);
  const auto fits = [&](const Bytes& key) { return key.size() == out.size(); };
  const Bytes& key = key_tiles_.get(key_address(), kCachedKeyTiles, fits, [&](Bytes& into) {
    into.resize(out.size());
    fetch_key_tile().decode(into, picture_);
  });
  tile_->decode_delta(key, out);
}

bool TileReader::try_decode_planar(size_t bytes, PictureTarget out) {
  if (!is_jpeg_ && !tile_->has_three_planes()) return false;
  is_jpeg_ ? decode_jpeg_planar(out.bytes, out.pitch) : decode_picture(bytes, out);
  return true;
}

void TileReader::decode_jpeg_planar(std::byte* out, size_t pitch) {
  jpeg_pixels_.resize(std::max(jpeg_pixels_.size(), band_.bytes()));
  jpeg_.decode(jpeg_file_, band_, jpeg_pixels_.data());
  kernels().split_planes(jpeg_pixels_.data(), out, pitch, band_.rows * band_.width, 3, 1);
}

Tile TileReader::fetch_key_tile() {
  return {source_.fetch(key_address(), tile_->key_link().tile_bytes, TileSource::Purpose::key_tile),
          key_address()};
}

void TileReader::decode_picture(size_t bytes, PictureTarget out) {
  const Picture* key = nullptr;
  if (has_key_tile(tile_->codec())) {
    key = &key_pictures_.get(
        key_address(), kCachedKeyTiles, [&](const Picture& kept) { return kept.size() == bytes; },
        [&](Picture& into) { fetch_key_tile().decode_planes(into, bytes); });
  }
  tile_->decode_planes(picture_, bytes, key, out);
  picture_.join(out);
}

bool TileReader::is_all_jpeg(FrameCursor cursor) {
  while (cursor.bytes_left > 0) {
    advance(cursor);
    if (!is_jpeg_) return false;
  }
  return true;
}

void TileReader::each_needed(FrameCursor cursor, const NeededTile& visit) {
  while (cursor.bytes_left > 0) {
    advance(cursor, visit);
    if (!is_jpeg_ && has_key_tile(tile_->codec()))
      visit(key_address(), fetch_key_tile(), TileSource::Purpose::key_tile);
  }
}

void TileReader::each_tile(FrameRef ref, const std::function<void(const Tile&)>& visit) {
  for (uint64_t address = ref.address; address < ref.address + ref.bytes;) visit(take_tile(address));
}

}  // namespace replaydb
