#pragma once

#include <map>

#include "codec/frame_decoder.h"
#include "codec/frame_encoder.h"
#include "schema/layout.h"

namespace replaydb::test {

// Encodes a stream's frames as video, and keeps their tiles in a heap to decode them again.
class VideoStream : private HeapSink, private TileSource {
 public:
  VideoStream(Band band, int quality, int64_t reserved_room = 0)
      : band_(band), schema_(schema_of(band, quality)), encoder_(*this, reserved_room) {}

  void add(ByteSpan pixels) {
    const ColumnBytes value{pixels, true};
    encoder_.encode(schema_, {&value, 1}, memory_, 16 * kMiB, rows_.emplace_back(schema_.row_bytes).data());
  }

  Bytes read(size_t frame, size_t shrink = 1) {
    ColumnSpec column = schema_.columns[0];
    column.shrink = shrink;
    column.items /= shrink * shrink;
    Bytes pixels(column.items);
    decoder_.forget_outputs();
    decoder_.decode(column, &rows_[frame][column.offset], true, pixels.data());
    return pixels;
  }

  // Changes the frame's first tile, and gives it a valid checksum.
  void change_payload(size_t frame, const auto& change) {
    const uint64_t address = first_address(frame);
    Bytes& tile = heap_.at(address);
    Bytes payload(tile.begin() + sizeof(TileHeader), tile.end());
    change(payload);
    copy_bytes(&tile[sizeof(TileHeader)], payload);
    seal_tile(codec_of(tile), address, tile);
    decoder_.forget_tiles();
  }

  [[nodiscard]] Band band() const { return band_; }
  [[nodiscard]] Codec first_codec(size_t frame) const { return codec_of(heap_.at(first_address(frame))); }
  [[nodiscard]] const std::map<uint64_t, Bytes>& heap() const { return heap_; }

 private:
  // The height is made long, and then put right, so that a tiny picture's channels are not taken for its
  // rows.
  static Schema schema_of(Band band, int quality) {
    ColumnSpec column{
        {{.name = "obs",
          .shape = {{64, static_cast<int64_t>(band.width), static_cast<int64_t>(band.channels)}},
          .dtype = DType::uint8,
          .video = quality}}};
    choose_layouts({&column, 1}, {}, false);
    Schema schema({{}, {column}});
    schema.columns[0].picture.height = band.rows;
    schema.columns[0].items = schema.columns[0].bytes = band.bytes();
    return schema;
  }

  [[nodiscard]] uint64_t first_address(size_t frame) const {
    return FrameRef::at(&rows_[frame][schema_.columns[0].offset], 0).address;
  }
  [[nodiscard]] uint64_t next_address() const override { return end_; }
  void append_tile(ByteSpan tile, size_t /*column*/) override {
    heap_[std::exchange(end_, end_ + tile.size())].assign(tile.begin(), tile.end());
  }
  ByteSpan fetch(uint64_t address, size_t size, Purpose /*purpose*/) override {
    const auto found = heap_.find(address);
    if (found == heap_.end() || found->second.size() < size) fail_frame();
    return std::span(found->second).first(size);
  }

  Band band_;
  Schema schema_;
  FrameEncoder encoder_;
  FrameMemory memory_;
  FrameDecoder decoder_{*this};
  std::vector<Bytes> rows_;
  std::map<uint64_t, Bytes> heap_;
  uint64_t end_ = 0;
};

}  // namespace replaydb::test
