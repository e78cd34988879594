// The libFuzzer target. It gives its input a valid checksum, so that the bytes reach the decoder behind it.
#include "codec/tile.h"
#include "fuzzed_pages.h"
#include "schema/agents.h"
#include "storage/directory.h"
#include "storage/segment_format.h"

namespace replaydb {
namespace {

// Any size up to a full tile, which the larger numbers all mean.
size_t frame_bytes(const Bytes& input) {
  return std::min<size_t>(load<uint32_t>(input.data()) % (2 * kTileBytes), kTileBytes);
}

void decode_tile(Bytes bytes) {
  Bytes out(frame_bytes(bytes));
  auto header = load<TileHeader>(bytes.data());
  header.payload_bytes = bytes.size() - sizeof header;
  save(bytes.data(), header);
  save(bytes.data(), record_checksum(bytes.data(), bytes.size(), 0));
  Tile(bytes, 0).decode(out, Bytes(out.size()));
}

// The key repeats the input, and the frame has the input once more at a place that the input names.
void round_trip_tiles(const Bytes& input) {
  Bytes key(std::max<size_t>(frame_bytes(input), 1));
  for (size_t at = 0; at < key.size(); at += input.size())
    copy_bytes(&key[at], std::span(input).first(std::min(input.size(), key.size() - at)));
  Bytes frame = key;
  const size_t at = load<uint32_t>(&input[4]) % key.size();
  copy_bytes(&frame[at], std::span(input).first(std::min(input.size(), key.size() - at)));
  Bytes difference = frame;
  kernels().exclusive_or(difference.data(), key.data(), key.size());
  Bytes tile(kLargestTile);
  const auto check = [&](size_t size) {
    Bytes out(frame.size());
    if (size == 0) return;
    const auto decode = [&] { return Tile(std::span(tile).first(size), 0).decode(out, key), out == frame; };
    if (unless_damaged(decode) != true) std::abort();
  };
  check(encode_raw_tile(frame, 0, tile.data()));
  check(encode_lz4_tile(frame, 0, tile.size(), tile.data()));
  check(encode_xor_tile(difference, {}, 0, tile.size(), tile.data()));
  check(encode_patch_tile(frame, key, {}, 0, tile.size(), tile.data()));
}

void decode_fuzzed(uint8_t which, Bytes bytes) {
  if (which == 0) {
    parse_manifest({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    return;
  }
  if (which == 1 && bytes.size() >= sizeof(TileHeader)) return decode_tile(std::move(bytes));
  if (which == 8 && bytes.size() >= 8) return round_trip_tiles(bytes);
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
    if (size > 0) replaydb::decode_fuzzed(data[0] % 10, {input.begin() + 1, input.end()});
  } catch (const replaydb::CorruptError&) {
    return 0;
  }
  return 0;
}
