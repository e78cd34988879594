#include "maintenance/values.h"

#include "codec/tile.h"
#include "format/update_format.h"

namespace replaydb {
namespace {

void check_tiles(ByteSpan tiles, uint64_t end_address) {
  while (!tiles.empty()) {
    const size_t size = tiles.size() < sizeof(TileHeader) ? SIZE_MAX : Tile::size_from_header(tiles.data());
    if (size > tiles.size()) fail<CorruptError>("a frame is damaged");
    const Tile checked(tiles.first(size), end_address - tiles.size());
    tiles = tiles.subspan(size);
  }
}

void check_segment_bytes(const SegmentEntry& entry, ByteSpan bytes) {
  if (!rows_are_valid(entry, bytes)) fail<CorruptError>("a step is damaged");
  for (size_t at = entry.directory_offset(0); at < entry.heap_offset(); at += sizeof(DirectoryEntry)) {
    if (!has_valid_checksum(entry, at, bytes.subspan(at, sizeof(DirectoryEntry))))
      fail<CorruptError>("a directory is damaged");
  }
  for (const HeapSpan& span : entry.heap) {
    for (const SerialSet runs = entry.stored_addresses(span); const auto [begin, end] : runs.ranges)
      check_tiles(bytes.subspan(entry.heap_offset() + entry.offset_in_heap(span, begin), end - begin), end);
  }
}

void check_pack_bytes(const SegmentEntry& entry, ByteSpan bytes) {
  bool sound = entry.row_bytes == sizeof(PackRow) && rows_are_valid(entry, bytes);
  for (size_t at = 0; sound && at < entry.directory_offset(0); at += sizeof(PackRow)) {
    const auto row = load<PackRow>(&bytes[at]);
    sound = uint64_t{row.offset} + row.size <= bytes.size() &&
            blob_checksum(bytes.subspan(row.offset, row.size)) == row.blob_checksum;
  }
  if (!sound) fail<CorruptError>("an update is damaged");
}

const char* name_of(Kind kind) {
  switch (kind) {
    case Kind::checkpoint:
      return "a checkpoint's record";
    case Kind::schema:
      return "the schema";
    case Kind::metadata:
      return "the store's metadata";
    case Kind::log:
      return "the priority log";
    case Kind::streams:
      return "the record of open episodes";
    case Kind::state:
      return "a checkpoint's state";
    case Kind::drops:
    case Kind::journal:
      return "the record of updates and drops";
    default:
      return "a segment's entry";
  }
}

// Where a value lies. A small value lies in a tree page, which a commit may move, so its bytes are read at
// once.
struct LocatedValue {
  LmdbValue value;
  Bytes bytes;
  std::optional<SegmentEntry> entry;
};

std::optional<LocatedValue> locate_value(const LmdbReader& reader, RecordKey key) {
  const auto value = reader.locate(key);
  if (!value) return {};
  LocatedValue located{*value};
  if (!value->has_own_pages) located.bytes = reader.find(key).value_or(Bytes());
  if (!names_value_bytes(key)) return located;
  reader.scan_segments(
      SerialSet::only(key.serial),
      [&](SegmentEntry entry, const LmdbValue&) {
        located.entry = std::move(entry);
        return true;
      },
      key.kind);
  return located;
}

}  // namespace

std::vector<LmdbValue> list_values(const LmdbReader& reader, const SerialsByKind& held) {
  std::vector<LmdbValue> values;
  for (const Kind kind : kValueKinds) {
    reader.scan(kind, held[kind], [&](const LmdbValue& value) {
      values.push_back({value.key, value.offset, value.size, value.has_own_pages});
      return true;
    });
  }
  std::ranges::sort(values, {},
                    [](const LmdbValue& value) { return std::pair(value.key.serial, value.key.part); });
  return values;
}

std::optional<Bytes> read_checked(const File& data, RecordKey key, const ValueTable* salvaged) {
  const auto locate = [&] {
    return read_lmdb(data, [&](const LmdbReader& reader) { return locate_value(reader, key); }, salvaged);
  };
  auto located = locate();
  if (!located) return {};
  auto& [value, bytes, entry] = *located;
  try {
    if (value.has_own_pages) bytes = data.read(value.offset, entry ? entry->used_bytes() : value.size);
    if (entry) {
      bytes.resize(entry->used_bytes());
      key.kind == Kind::pack ? check_pack_bytes(*entry, bytes) : check_segment_bytes(*entry, bytes);
    } else {
      const RecordReader checked(bytes, name_of(key.kind));
    }
  } catch (const CorruptError& error) {
    if (!locate()) return {};
    if (entry)
      fail<CorruptError>("{} {}: {}",
                         key.kind == Kind::segment ? "segment"
                         : key.kind == Kind::pack  ? "pack"
                                                   : "overlay",
                         key.serial, error.what());
    throw;
  }
  // The pages of a deleted record may hold another record by now.
  return entry || !value.has_own_pages || locate() ? std::optional(std::move(bytes)) : std::nullopt;
}

}  // namespace replaydb
