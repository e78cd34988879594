#include "read/frame_decoder.h"

namespace replaydb {

FrameDecoder::Shelf::Item& FrameDecoder::Shelf::find(uint64_t address, size_t items) {
  if (items_.size() < items) items_.resize(items);
  auto item = std::ranges::find(items_, address, &Item::address);
  if (item == items_.end()) item = std::ranges::min_element(items_, {}, &Item::used);
  item->used = ++clock_;
  return *item;
}

ByteSpan FrameDecoder::fetch(uint64_t address, size_t size, ReadBuffer& buffer) {
  auto [segment, offset] = rows_.finder().heap_at(address, size, source_);
  if (!segment) fail<CorruptError>("a frame is missing");
  source_ = std::move(segment);
  return {rows_.fetcher().get({*source_, Section::heap, offset, size}, buffer), size};
}

void FrameDecoder::decode_tile(uint64_t address, size_t size, std::span<std::byte> out, bool is_key) {
  const Tile tile(fetch(address, size, is_key ? key_buffer_ : buffer_), address);
  if (!tile.has_key()) {
    tile.decode(out);
    return;
  }
  if (is_key) fail<CorruptError>("a key frame is damaged");
  const KeyLink link = tile.key();
  tile.decode(out, {shelve(keys_, 8, address - link.distance, link.tile_bytes, out.size()), out.size()});
}

const std::byte* FrameDecoder::shelve(Shelf& shelf, size_t items, uint64_t address, size_t size,
                                      size_t raw_bytes) {
  Shelf::Item& item = shelf.find(address, items);
  if (item.address != address || item.bytes.size() != raw_bytes) {
    item.address = UINT64_MAX;
    item.bytes.resize(raw_bytes);
    decode_tile(address, size, item.bytes, &shelf == &keys_);
    item.address = address;
  }
  return item.bytes.data();
}

void FrameDecoder::decode_direct(uint64_t address, size_t size, std::span<std::byte> out) {
  const std::byte* earlier = nullptr;
  for (size_t back = 1; back <= recent_outputs_ && earlier == nullptr; ++back) {
    const Output& output = outputs_[(next_output_ - back) % outputs_.size()];
    if (output.address == address && output.bytes.size() == out.size()) earlier = output.bytes.data();
  }
  if (earlier != nullptr) {
    std::memcpy(out.data(), earlier, out.size());
  } else {
    decode_tile(address, size, out);
  }
  outputs_[next_output_++ % outputs_.size()] = {address, out};
}

void FrameDecoder::decode(const Leaf& leaf, const std::byte* refs, const SegmentRef& owner, bool as_stored,
                          std::byte* out) {
  const size_t item = dtype_size(leaf.stored_dtype);
  const DType out_dtype = as_stored ? leaf.stored_dtype : leaf.dtype();
  const size_t out_item = dtype_size(out_dtype);
  const bool interleaved = leaf.layout == Layout::interleaved;
  const bool single = leaf.single_tile(kTileBytes);
  const size_t frame_bytes = leaf.variable() ? load<FrameRef>(refs).bytes : leaf.bytes / leaf.planes;
  std::array<uint64_t, kMaxPlanes> addresses;  // NOLINT: only the leaf's planes are set and read
  std::array<const std::byte*, kMaxPlanes> planes;
  recent_outputs_ = 2 * leaf.planes;
  source_ = owner;
  try {
    for (size_t at = 0; at < frame_bytes; at += kTileBytes) {
      const size_t bytes = std::min(kTileBytes, frame_bytes - at);
      for (size_t plane = 0; plane < leaf.planes; ++plane) {
        const auto ref = load<FrameRef>(refs + plane * sizeof(FrameRef));
        const uint64_t address = at == 0 ? ref.address : addresses[plane];
        const size_t size =
            single ? ref.bytes : Tile::size_from_header(fetch(address, sizeof(TileHeader), buffer_).data());
        addresses[plane] = address + size;
        std::byte* target = out + (plane * frame_bytes + at) / item * out_item;
        if (!interleaved && item == out_item) {
          decode_direct(address, size, {target, bytes});
          continue;
        }
        planes[plane] = shelve(planes_, leaf.planes + 1, address, size, bytes);
        if (!interleaved) cast_items(leaf.stored_dtype, planes[plane], out_dtype, target, bytes / item);
      }
      if (!interleaved) continue;
      std::byte* target = out + at / item * leaf.planes * out_item;
      if (item != out_item) joined_.resize(bytes * leaf.planes);
      kernels().join_planes(planes.data(), item == out_item ? target : joined_.data(), bytes / item,
                            leaf.planes, item);
      if (item != out_item)
        cast_items(leaf.stored_dtype, joined_.data(), out_dtype, target, joined_.size() / item);
    }
  } catch (const CorruptError& error) {
    fail_segment(*source_, error.what());
  }
}

}  // namespace replaydb
