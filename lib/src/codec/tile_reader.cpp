#include "codec/tile_reader.h"

namespace replaydb {

FrameCursor::FrameCursor(const ColumnSpec& column, const FrameRef& frame)
    : ref(frame), address(frame.address), may_have_bands(is_lossy(column.field)), shrink(column.shrink) {
  const size_t stored_item = dtype_size(column.stored_dtype);
  const size_t items = column.variable() ? ref.bytes / stored_item : column.items / column.planes;
  if (ref.levels() != Levels::none && !is_float(column.stored_dtype)) fail_frame();
  item_bytes = ref.levels() != Levels::none ? 1 : stored_item;
  bytes_left = items * item_bytes * ref.planes();
  is_one_tile = !may_have_bands && bytes_left <= ref.cut_bytes() && ref.has_stored_size(column);
  if ((!ref.is_format_2 && !format_1::allows_frame(ref.is_colour)) || (may_have_bands && item_bytes != 1))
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
  is_band_ = cursor.may_have_bands && is_band(tile_->codec());
  const size_t bytes =
      is_band_ ? advance_in_band(cursor, visit) : std::min(cursor.bytes_left, cursor.ref.cut_bytes());
  cursor.bytes_left -= bytes;
  return bytes;
}

size_t TileReader::advance_in_band(FrameCursor& cursor, const NeededTile& visit) {
  band_parts_.clear();
  const auto join_part = [&] {
    band_parts_.insert(band_parts_.end(), tile_->code().begin(), tile_->code().end());
  };
  while (tile_->codec() == Codec::jpeg_part) {
    join_part();
    tile_address_ = cursor.address;
    tile_ = take_tile(cursor.address);
    if (!is_band(tile_->codec()) || has_key_tile(tile_->codec()) || band_parts_.size() > kLargestJpeg)
      fail_frame();
    if (visit) visit(tile_address_, *tile_, TileSource::Purpose::tile);
  }
  if (!band_parts_.empty()) join_part();
  band_code_ = band_parts_.empty() ? tile_->code() : band_parts_;
  band_ = tile_->codec() == Codec::jpeg ? jpeg_.measure(band_code_) : VideoHeader::of(band_code_).band();
  shrink_ = cursor.shrink;
  const size_t bytes = band_.shrunk(shrink_).bytes();
  if (bytes * shrink_ * shrink_ != band_.bytes() || bytes > cursor.bytes_left ||
      (cursor.ref.is_colour && band_.channels != 3))
    fail_frame();
  return bytes;
}

void TileReader::decode(const FrameCursor& cursor, std::span<std::byte> out) {
  if (is_band_ && !cursor.ref.is_colour) return decode_band(out.data());
  if (is_band_) return decode_band_planar(out.data(), out.size() / 3);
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
  if (!is_band_ && !tile_->has_three_planes()) return false;
  is_band_ ? decode_band_planar(out.bytes, out.pitch) : decode_picture(bytes, out);
  return true;
}

void TileReader::decode_band(std::byte* out) {
  if (tile_->codec() == Codec::jpeg) return jpeg_.decode(band_code_, band_, shrink_, out);
  if (tile_->codec() == Codec::video_key) return video_.decode_key(band_code_, shrink_, out);
  const VideoHeader header = VideoHeader::of(band_code_);
  const auto fits = [&](const KeyBand& key) { return key.header == header && key.shrink == shrink_; };
  const KeyBand& key = key_bands_.get(key_address(), kCachedKeyTiles, fits, [&](KeyBand& into) {
    const Tile tile = fetch_key_tile();
    if (tile.codec() != Codec::video_key || VideoHeader::of(tile.code()) != header) fail_frame();
    into.header = header;
    into.shrink = shrink_;
    into.pixels.resize(band_.shrunk(shrink_).bytes());
    video_.decode_key(tile.code(), shrink_, into.pixels.data());
  });
  copy_bytes(out, key.pixels);
  video_.apply_delta(band_code_, shrink_, out);
}

void TileReader::decode_band_planar(std::byte* out, size_t pitch) {
  const Band band = band_.shrunk(shrink_);
  band_pixels_.resize(std::max(band_pixels_.size(), band.bytes()));
  decode_band(band_pixels_.data());
  kernels().split_planes(band_pixels_.data(), out, pitch, band.rows * band.width, 3, 1);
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

bool TileReader::is_all_bands(FrameCursor cursor) {
  while (cursor.bytes_left > 0) {
    advance(cursor);
    if (!is_band_) return false;
  }
  return true;
}

void TileReader::each_needed(FrameCursor cursor, const NeededTile& visit) {
  while (cursor.bytes_left > 0) {
    advance(cursor, visit);
    if (has_key_tile(tile_->codec())) visit(key_address(), fetch_key_tile(), TileSource::Purpose::key_tile);
  }
}

}  // namespace replaydb
