#include "codec/video.h"

#include <ranges>

#include "codec/tile.h"

namespace replaydb {
namespace {

// libjpeg-turbo converts colours a row at a time, so narrow pictures are slow.
constexpr size_t kPackedColumns = 32;

// The symbols that are not listed get the longest codes, in ascending order.
constexpr JpegTables::Huffman ac_codes(std::array<uint8_t, 16> counts,
                                       std::initializer_list<uint8_t> common) {
  JpegTables::Huffman table{counts, {}};
  auto* next = std::ranges::copy(common, table.symbols.data()).out;
  for (int symbol = 0; symbol < 256; ++symbol) {
    if (symbol % 16 >= 1 && symbol % 16 <= 10 && std::ranges::count(common, symbol) == 0) *next++ = symbol;
  }
  return table;
}

// These codes are part of the file format. They were fitted to camera footage, on which they save 6% over
// JPEG's usual codes. Codes fitted to each band would save 3% more, but need a second pass and room in the
// file.
constexpr JpegTables kVideoCodes = {
    .steps = {},
    .dc = {{{{0, 2, 3, 1, 1, 1, 1, 1, 1, 1}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}},
            {{1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 3}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}}}},
    .ac = {ac_codes({0, 2, 2, 1, 2, 3, 5, 5, 6, 2, 8, 0, 0, 0, 0, 126},
                    {0x00, 0x01, 0x02, 0x11, 0x03, 0x04, 0x21, 0x12, 0x31, 0x41, 0x05, 0x13,
                     0x51, 0x61, 0x71, 0x22, 0x32, 0x81, 0x91, 0xa1, 0x06, 0x14, 0x42, 0xb1,
                     0xc1, 0xd1, 0x23, 0x52, 0x15, 0x33, 0x62, 0x72, 0x82, 0x92, 0xe1, 0xf0}),
           ac_codes({1, 1, 0, 2, 1, 3, 3, 2, 4, 3, 3, 5, 1, 0, 0, 133},
                    {0x00, 0x01, 0x02, 0x11, 0x03, 0x12, 0x21, 0x31, 0x04, 0x41, 0x51, 0x61, 0x71, 0x05, 0x13,
                     0x22, 0x81, 0x32, 0x91, 0xa1, 0x14, 0x42, 0xb1, 0x23, 0x52, 0xc1, 0xd1, 0xf0, 0xe1})}};

// The quantiser's steps at quality 50, for brightness and for the colours. A colour sample stands for four
// pixels, so its step is finer.
constexpr std::array kStepsAt50 = {22, 15};

// JPEG's usual scale of qualities, in hundredths of the steps at quality 50.
int scale_of(int quality) { return quality < 50 ? 5000 / quality : 200 - 2 * quality; }

}  // namespace

VideoHeader VideoHeader::of(ByteSpan code) {
  if (code.size() < sizeof(VideoHeader)) fail_frame();
  const auto header = load<VideoHeader>(code.data());
  const size_t bytes = header.band().bytes();
  if (bytes == 0 || bytes > kLargestBand || (header.channels != 1 && header.channels != 3) ||
      header.quality < 1 || header.quality > 100)
    fail_frame();
  return header;
}

// JPEG's usual steps drop the fine detail that eyes miss. A policy has no such eyes, so these are nearly
// flat.
JpegTables video_tables(int quality) {
  JpegTables tables = kVideoCodes;
  for (size_t table = 0; table < 2; ++table) {
    for (int i = 0; i < 64; ++i) {
      const int tenths = i == 0 ? 8 : 10 + i / 8 + i % 8;
      tables.steps[table][i] =
          std::clamp((kStepsAt50[table] * tenths * scale_of(quality) + 500) / 1000, 1, 255);
    }
  }
  return tables;
}

double video_step(int quality) { return std::clamp(kStepsAt50[0] * scale_of(quality) / 100.0, 1.0, 255.0); }

Band packed_band(size_t blocks, size_t channels) {
  const size_t rows = (blocks + kPackedColumns - 1) / kPackedColumns;
  return {rows * kBlockSide, (blocks + rows - 1) / rows * kBlockSide, channels};
}

void VideoDecoder::decode_key(ByteSpan code, size_t shrink, std::byte* pixels) {
  const VideoHeader header = VideoHeader::of(code);
  jpeg_.decode_abbreviated(code.subspan(sizeof header), header.band(), shrink, video_tables(header.quality),
                           pixels);
}

void VideoDecoder::apply_delta(ByteSpan code, size_t shrink, std::byte* pixels) {
  const VideoHeader header = VideoHeader::of(code);
  code = code.subspan(sizeof header);
  const BlockGrid grid(header.band().shrunk(shrink), kBlockSide / shrink);
  if (code.empty()) return;
  if (code.size() < grid.bitmap_bytes()) fail_frame();
  const auto has_changed = [&](size_t block) {
    return (load<uint8_t>(&code[block / 8]) >> block % 8 & 1) != 0;
  };
  const size_t count = std::ranges::count_if(std::views::iota(size_t{0}, grid.size()), has_changed);
  if (count == 0) fail_frame();
  const Band packed = packed_band(count, header.channels);
  if (packed.bytes() > kLargestBand) fail_frame();
  const BlockGrid packed_grid(packed.shrunk(shrink), grid.side);
  packed_.resize(std::max(packed_.size(), packed_grid.band.bytes()));
  jpeg_.decode_abbreviated(code.subspan(grid.bitmap_bytes()), packed, shrink, video_tables(header.quality),
                           packed_.data());
  const size_t pitch = grid.band.row_bytes();
  const size_t packed_pitch = packed_grid.band.row_bytes();
  for (size_t index = 0, taken = 0; taken < count; ++index) {
    if (!has_changed(index)) continue;
    const auto [offset, rows, row_bytes] = grid[index];
    const std::byte* from = &packed_[packed_grid[taken++].offset];
    for (size_t row = 0; row < rows; ++row)
      copy_field(pixels + offset + row * pitch, from + row * packed_pitch, row_bytes);
  }
}

}  // namespace replaydb
