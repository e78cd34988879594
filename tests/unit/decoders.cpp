// The libFuzzer target. It gives its input a valid checksum, so that the bytes reach the decoder behind it.
#include "codec/tile.h"
#include "schema/agents.h"
#include "storage/directory.h"
#include "storage/segment_format.h"

namespace replaydb {
namespace {

void decode_fuzzed(uint8_t which, Bytes bytes) {
  if (which == 0) {
    parse_manifest({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    return;
  }
  if (which == 1) {
    if (bytes.size() < sizeof(TileHeader)) return;
    std::vector<std::byte> out(load<uint8_t>(bytes.data()));
    auto header = load<TileHeader>(bytes.data());
    header.payload_bytes = bytes.size() - sizeof header;
    save(bytes.data(), header);
    save(bytes.data(), record_checksum(bytes.data(), bytes.size(), 0));
    Tile(bytes, 0).decode(out, Bytes(out.size()));
    return;
  }
  const uint64_t checksum = hash64(bytes);
  bytes.resize(bytes.size() + sizeof checksum);
  save(&bytes[bytes.size() - sizeof checksum], checksum);
  if (which == 2) const Agents agents(*Schema::decode(bytes));
  if (which == 3) decode_record<SegmentEntry>(bytes, "an entry");
  if (which == 4) decode_record<Root>(bytes, "a root");
  if (which == 5) decode_record<CheckpointRecord>(bytes, "a checkpoint");
  if (which == 6) decode_record<LogRecord>(bytes, "a log record");
  if (which == 7) decode_record<std::vector<StreamTail>>(bytes, "tails");
}

}  // namespace
}  // namespace replaydb

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto input = std::as_bytes(std::span(data, size));
  try {
    if (size > 0) replaydb::decode_fuzzed(data[0] % 8, {input.begin() + 1, input.end()});
  } catch (const replaydb::CorruptError&) {
    return 0;
  }
  return 0;
}
