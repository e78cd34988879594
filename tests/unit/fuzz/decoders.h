#pragma once

#include "codec/jpeg.h"
#include "format/segment_format.h"
#include "lmdb/directory.h"
#include "schema/agents.h"
#include "support/tile_stream.h"
#include "support/video_stream.h"

// These targets give their input to one decoder, with a valid checksum so that the bytes reach the code
// behind it.
namespace replaydb::fuzz {

// The targets for tiles, pictures and changed JPEGs take their settings from this many bytes of the input.
inline constexpr size_t kSettingsBytes = 16;

// Returns a size up to that of a full tile. Half of all inputs give a full tile.
inline size_t frame_bytes(const Bytes& input) {
  return std::min<size_t>(load<uint32_t>(input.data()) % (2 * kTileBytes), kTileBytes);
}

inline Tile sealed_tile(Bytes& bytes) {
  if (bytes.size() < sizeof(TileHeader) || bytes.size() > kLargestTile) fail_frame();
  seal_tile(codec_of(bytes), 0, bytes);
  return {bytes, 0};
}

// The input names the frame's size, and where its key ends and its own tile begins.
inline void decode_tile(const Bytes& input) {
  const auto middle =
      input.begin() + static_cast<ptrdiff_t>(8 + load<uint32_t>(&input[4]) % (input.size() - 7));
  Bytes key(input.begin() + 8, middle);
  Bytes tile(middle, input.end());
  test::decode_against(sealed_tile(tile), sealed_tile(key.empty() ? tile : key), frame_bytes(input));
}

inline void decode_jpeg(const Bytes& file) {
  JpegDecoder decoder;
  const Band band = decoder.measure(file);
  decoder.decode(file, band, 1, Bytes(band.bytes()).data());
}

// The key repeats the input, and the frame has the input once more at a place that the input names.
inline std::array<Bytes, 2> key_and_frame(const Bytes& input) {
  Bytes key(std::max<size_t>(frame_bytes(input), 1));
  for (size_t at = 0; at < key.size(); at += input.size())
    copy_bytes(&key[at], std::span(input).first(std::min(input.size(), key.size() - at)));
  Bytes frame = key;
  const size_t at = load<uint32_t>(&input[4]) % key.size();
  copy_bytes(&frame[at], std::span(input).first(std::min(input.size(), key.size() - at)));
  return {key, frame};
}

inline void round_trip_tiles(const Bytes& input) {
  test::TileStream stream(load<PictureShape>(&input[8]));
  for (const Bytes& frame : key_and_frame(input)) {
    if (unless_damaged([&] { return stream.round_trip(frame); }) != frame) std::abort();
  }
}

// Random bytes rarely have the exact length that a picture's controls call for, or a JPEG's tables. So two
// targets begin with a valid code, and change it where the end of the input says.
inline void change_code(Bytes& code, const Bytes& input) {
  for (size_t at = kSettingsBytes; at + 3 <= input.size(); at += 3)
    code[load<uint16_t>(&input[at]) % code.size()] ^= input[at + 2];
}

inline void decode_changed_picture(const Bytes& input) {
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
  change_code(code, input);
  if (picture.decode(code, frame.size(), frame.size() % 2 == 0 ? &key : nullptr))
    picture.join({Bytes(frame.size()).data()});
}

inline void decode_changed_jpeg(const Bytes& input) {
  const Band band{1U + load<uint8_t>(input.data()) % 40U, 1U + load<uint8_t>(&input[1]) % 40U,
                  input.size() % 2 * 2 + 1};
  Bytes pixels = input;
  pixels.resize(band.bytes());
  JpegEncoder encoder;
  const ByteSpan file = encoder.encode(pixels.data(), band, 50);
  Bytes changed(file.begin(), file.end());
  change_code(changed, input);
  decode_jpeg(changed);
}

// Changes the key, the delta or both of a valid video, and reads the frames at any scale.
inline void decode_changed_video(const Bytes& input) {
  const auto setting = [&](size_t index) { return size_t{load<uint8_t>(&input[index])}; };
  const size_t shrink = size_t{1} << setting(0) % 4;
  test::VideoStream video(
      {shrink * (1 + setting(1) % 40), shrink * (1 + setting(2) % 40), setting(3) % 2 * 2 + 1},
      static_cast<int>(1 + setting(4) % 100));
  Bytes pixels(video.band().bytes());
  for (size_t at = 0; at < pixels.size(); ++at) pixels[at] = input[at / 7 % input.size()];
  video.add(pixels);
  for (size_t at = 0; at < pixels.size(); at += 1 + 40 * setting(5)) pixels[at] = ~pixels[at];
  video.add(pixels);
  for (size_t frame = 0; frame < 2; ++frame) {
    if ((setting(6) >> frame & 1) != 0)
      video.change_payload(frame, [&](Bytes& payload) { change_code(payload, input); });
  }
  video.read(1, shrink);
  video.read(0, shrink);
}

inline void decode_manifest(const Bytes& input) {
  parse_manifest({reinterpret_cast<const char*>(input.data()), input.size()});
}

inline Bytes with_checksum(Bytes bytes) {
  const uint64_t checksum = hash64(bytes);
  bytes.resize(bytes.size() + sizeof checksum);
  save(&bytes[bytes.size() - sizeof checksum], checksum);
  return bytes;
}

inline void decode_schema(const Bytes& input) { const Agents agents(*Schema::decode(with_checksum(input))); }

template <class Record>
void decode_as(const Bytes& input) {
  decode_record<Record>(with_checksum(input), "a record");
}

}  // namespace replaydb::fuzz
