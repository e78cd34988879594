// The libFuzzer target. It gives its input a valid checksum, so that the bytes reach the decoder behind it.
#include "codec/jpeg.h"
#include "format/segment_format.h"
#include "fuzz/lmdb_pages.h"
#include "lmdb/directory.h"
#include "schema/agents.h"
#include "support/tile_stream.h"

namespace replaydb {
namespace {

// Any size up to a full tile, which the larger numbers all mean.
size_t frame_bytes(const Bytes& input) {
  return std::min<size_t>(load<uint32_t>(input.data()) % (2 * kTileBytes), kTileBytes);
}

Tile sealed(Bytes& bytes) {
  if (bytes.size() < sizeof(TileHeader) || bytes.size() > kLargestTile) fail_frame();
  seal_tile(codec_of(bytes), 0, bytes);
  return {bytes, 0};
}

// The input names the frame's size, and where its key ends and its own tile begins.
void decode_tile(const Bytes& input) {
  const auto middle =
      input.begin() + static_cast<ptrdiff_t>(8 + load<uint32_t>(&input[4]) % (input.size() - 7));
  Bytes key(input.begin() + 8, middle);
  Bytes tile(middle, input.end());
  test::decode_against(sealed(tile), sealed(key.empty() ? tile : key), frame_bytes(input));
}

void decode_jpeg(const Bytes& file) {
  JpegDecoder decoder;
  const Band band = decoder.measure(file);
  decoder.decode(file, band, Bytes(band.bytes()).data());
}

// The key repeats the input, and the frame has the input once more at a place that the input names.
std::array<Bytes, 2> key_and_frame(const Bytes& input) {
  Bytes key(std::max<size_t>(frame_bytes(input), 1));
  for (size_t at = 0; at < key.size(); at += input.size())
    copy_bytes(&key[at], std::span(input).first(std::min(input.size(), key.size() - at)));
  Bytes frame = key;
  const size_t at = load<uint32_t>(&input[4]) % key.size();
  copy_bytes(&frame[at], std::span(input).first(std::min(input.size(), key.size() - at)));
  return {key, frame};
}

void round_trip_tiles(const Bytes& input) {
  test::TileStream stream(load<PictureShape>(&input[8]));
  for (const Bytes& frame : key_and_frame(input)) {
    if (unless_damaged([&] { return stream.round_trip(frame); }) != frame) std::abort();
  }
}

// Random bytes rarely have the exact length that a picture's controls call for, or a JPEG's tables. So these
// two lay the end of the input over a sound code.
void overlay(Bytes& code, const Bytes& input) {
  for (size_t at = 16; at + 3 <= input.size(); at += 3)
    code[load<uint16_t>(&input[at]) % code.size()] ^= input[at + 2];
}

void decode_changed_picture(const Bytes& input) {
  const auto shape = load<PictureShape>(&input[8]);
  const auto [key_bytes, frame] = key_and_frame(input);
  if (!shape.fits(frame.size())) return;
  Picture key;
  Picture picture;
  key.split(key_bytes, shape);
  picture.split(frame, shape);
  Bytes code(2 * frame.size() + kKiB);
  code.resize(picture.encode(&key, code).value_or(1));
  code.shrink_to_fit();
  overlay(code, input);
  if (picture.decode(code, frame.size(), frame.size() % 2 == 0 ? &key : nullptr))
    picture.join({Bytes(frame.size()).data()});
}

void decode_changed_jpeg(const Bytes& input) {
  const Band band{1U + load<uint8_t>(input.data()) % 40U, 1U + load<uint8_t>(&input[1]) % 40U,
                  input.size() % 2 * 2 + 1};
  Bytes pixels = input;
  pixels.resize(band.bytes());
  JpegEncoder encoder;
  const ByteSpan file = encoder.encode(pixels.data(), band, 50);
  Bytes changed(file.begin(), file.end());
  overlay(changed, input);
  decode_jpeg(changed);
}

void decode_fuzzed(uint8_t which, Bytes bytes) {
  if (which == 0) {
    parse_manifest({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    return;
  }
  if (which == 1 && bytes.size() >= 16) return decode_tile(bytes);
  if (which == 8 && bytes.size() >= 16) return round_trip_tiles(bytes);
  if (which == 10 && bytes.size() >= 16) return decode_changed_picture(bytes);
  if (which == 11 && bytes.size() >= 16) return decode_changed_jpeg(bytes);
  if (which == 12) return decode_jpeg(bytes);
  if (which == 9) return test::read_fuzzed_pages(bytes);
  const uint64_t checksum = hash64(bytes);
  bytes.resize(bytes.size() + sizeof checksum);
  save(&bytes[bytes.size() - sizeof checksum], checksum);
  if (which == 2) const Agents agents(*Schema::decode(bytes));
  if (which == 3) decode_record<SegmentEntry>(bytes, "an entry");
  if (which == 4) decode_record<Root>(bytes, "a root");
  if (which == 5) decode_record<CheckpointRecord>(bytes, "a checkpoint");
  if (which == 6) decode_record<LogRecord>(bytes, "a log record");
  if (which == 7) decode_record<std::vector<StreamState>>(bytes, "streams");
}

}  // namespace
}  // namespace replaydb

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto input = std::as_bytes(std::span(data, size));
  try {
    if (size > 0) replaydb::decode_fuzzed(data[0] % 13, {input.begin() + 1, input.end()});
  } catch (const replaydb::CorruptError&) {
    return 0;
  }
  return 0;
}
