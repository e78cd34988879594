#include "repair/mending.h"

#include "base/waiting.h"
#include "format/update_format.h"
#include "schema/schema.h"

namespace replaydb {
namespace {

constexpr int kMaxLargeFailures = 4;
constexpr size_t kLargestForBits = 128 * kKiB;
constexpr size_t kLargestForBytes = 4 * kKiB;

template <class T>
std::optional<T> try_decode(ByteSpan bytes) {
  return unless_damaged([&] { return decode_record<T>(bytes, "a record"); });
}

template <class T>
bool names_itself(RecordKey key, ByteSpan bytes) {
  const auto record = try_decode<T>(bytes);
  return record && record->serial == key.serial;
}

// Segments, overlays and packs share one kind of entry. Only a segment has ids, and an overlay has no heap.
Kind kind_of(const SegmentEntry& entry) {
  return entry.rows == 0 || !entry.ids.empty() ? Kind::segment
         : entry.heap.empty()                  ? Kind::overlay
                                               : Kind::pack;
}

bool fits(RecordKey key, ByteSpan bytes) {
  if (key.part != 0) return false;
  switch (key.kind) {
    case Kind::root:
      return key.serial == 0 && try_decode<Root>(bytes);
    case Kind::drops:
      return names_itself<DropRecord>(key, bytes);
    case Kind::journal:
      return names_itself<JournalRecord>(key, bytes);
    case Kind::pack:
    case Kind::segment:
    case Kind::overlay:
      return names_itself<SegmentEntry>(key, bytes) && kind_of(*try_decode<SegmentEntry>(bytes)) == key.kind;
    case Kind::checkpoint:
      return names_itself<CheckpointRecord>(key, bytes);
    case Kind::metadata:
      return names_itself<MetadataRecord>(key, bytes);
    case Kind::schema:
      return try_decode<SchemaRecord>(bytes).has_value();
    case Kind::log:
      return try_decode<LogRecord>(bytes).has_value();
    case Kind::streams:
      return try_decode<std::vector<StreamState>>(bytes).has_value();
    case Kind::state:
      return try_decode<Bytes>(bytes).has_value();
  }
  return false;
}

bool try_masks(Bytes& record, bool single_bits) {
  for (std::byte& byte : record) {
    check_interrupt();
    for (unsigned mask = 1; mask < 256; mask = single_bits ? 2 * mask : mask + 1) {
      byte ^= static_cast<std::byte>(mask);
      if (checksum_holds(record)) return true;
      byte ^= static_cast<std::byte>(mask);
    }
  }
  return false;
}

}  // namespace

bool checksum_holds(ByteSpan record) {
  return record.size() > 8 &&
         hash64(record.first(record.size() - 8)) == load<uint64_t>(record.last(8).data());
}

bool RecordCorrector::mend(Bytes& record) {
  if (record.size() <= kLargestForBytes) return try_masks(record, true) || try_masks(record, false);
  if (record.size() > kLargestForBits || large_failures_ == kMaxLargeFailures) return false;
  const bool mended = try_masks(record, true);
  large_failures_ += mended ? 0 : 1;
  return mended;
}

std::optional<RecordKey> fitting_key(RecordKey::Encoded key, ByteSpan record) {
  if (fits(RecordKey::decode(key.data()), record)) return RecordKey::decode(key.data());
  for (size_t bit = 0; bit < 8 * key.size(); ++bit) {
    RecordKey::Encoded other = key;
    other[bit / 8] ^= std::byte{1} << bit % 8;
    if (fits(RecordKey::decode(other.data()), record)) return RecordKey::decode(other.data());
  }
  return {};
}

}  // namespace replaydb
