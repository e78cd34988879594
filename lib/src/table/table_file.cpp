#include "table/table_file.h"

#include <fcntl.h>

#include <numeric>

#include "shared/shared_index.h"

namespace replaydb {
namespace {

constexpr const char* kWhat = "the shared index";
constexpr uint64_t kHeaderRecordBytes = 40;

using KeyRecord = TableFile::KeyRecord;

// A segment's record has its block's fingerprint, since another block may later be written in the same place.
struct StoredSegment {
  uint64_t fingerprint = 0;
  uint64_t file_offset = 0;
  SegmentEntry entry;
  void fields(auto& io) { io(fingerprint, file_offset, entry); }
};

// A stored block consists of its three runs of KeyRecords, their checksum, and then its segments.
uint64_t run_offset(const SegmentSummary& block, size_t run) {
  return sizeof(KeyRecord) * std::accumulate(block.keys.begin(), block.keys.begin() + run, uint64_t{0});
}

KeyRecord key_record(const std::byte* run, size_t index) {
  return load<KeyRecord>(run + index * sizeof(KeyRecord));
}

[[noreturn]] void fail_index() { fail<CorruptError>("{} is damaged", kWhat); }

std::shared_ptr<Segment> decode_segment(const SegmentSummary& block, ByteSpan bytes) {
  auto stored = decode_record<StoredSegment>(bytes, kWhat);
  if (stored.fingerprint != block.fingerprint || !stored.entry.is_valid() || stored.file_offset >> 62 != 0)
    fail_index();
  return std::make_shared<Segment>(std::move(stored.entry), stored.file_offset);
}

// A table relies on this much before it has read the block, and a publisher writes to the block's extent.
bool is_plausible(const TableFile::Listed& block, uint64_t file_bytes) {
  const auto& [summary, extent] = block;
  return summary.first_serial <= summary.last_serial && summary.last_serial < UINT64_MAX &&
         summary.first_seq <= summary.gapless_from_seq && summary.gapless_from_seq <= summary.end_seq &&
         extent.offset >= kTableBlocksAt && extent.offset <= file_bytes &&
         extent.bytes <= file_bytes - extent.offset;
}

// An error in the index is never fatal, since the caller can read the same data from LMDB.
auto or_nothing(auto&& read) -> decltype(read()) {
  try {
    return read();
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

bool TableFile::is_outdated() const {
  const File& file = index_.file();
  return file ? file.replaced() : static_cast<bool>(File::try_open(file.path(), O_RDONLY));
}

void TableFile::forget_list() const noexcept {
  if (writable() && read_header() != Header{})
    or_nothing([&] { return switch_to({}, {}, kTableBlocksAt), true; });
}

Bytes TableFile::read(Extent extent) const {
  // A wrong size must not be allocated. A small read just fails, which spares each lookup a system call.
  if (extent.bytes > kMiB && extent.bytes > index_.file().size()) fail_index();
  Bytes bytes(extent.bytes);
  if (!index_.read(extent.offset, bytes)) fail_index();
  return bytes;
}

TableFile::Header TableFile::read_header() const {
  // A store too small for a closed block has no header, and should not pay for an exception.
  if (!index_.file() || or_nothing([&] { return index_.file().size(); }) <= kTableBlocksAt) return {};
  return or_nothing([&] { return decode_record<Header>(read({kTableHeaderAt, kHeaderRecordBytes}), kWhat); });
}

std::vector<TableFile::Listed> TableFile::read_list(const Header& header) const {
  if (header.list.bytes == 0) return {};
  return or_nothing([&] {
    auto listed = decode_record<std::vector<Listed>>(read(header.list), kWhat);
    const uint64_t file_bytes = index_.file().size();
    std::erase_if(listed, [&](const Listed& block) { return !is_plausible(block, file_bytes); });
    return listed;
  });
}

std::vector<std::shared_ptr<Segment>> TableFile::read_block(const SegmentSummary& block,
                                                            uint64_t offset) const {
  return or_nothing([&] {
    const uint64_t keys_bytes = run_offset(block, kLookups.size());
    const Bytes keys = read({offset, keys_bytes + sizeof(uint64_t)});
    if (block.segments() == 0 ||
        load<uint64_t>(&keys[keys_bytes]) != hash64(ByteSpan(keys).first(keys_bytes), block.fingerprint))
      fail_index();
    const KeyRecord last = key_record(keys.data(), block.segments() - 1);
    const Bytes bytes = read({offset, uint64_t{last.offset} + last.bytes});
    std::vector<std::shared_ptr<Segment>> segments;
    segments.reserve(block.segments());
    for (size_t i = 0; i < block.segments(); ++i) {
      const KeyRecord record = key_record(keys.data(), i);
      if (uint64_t{record.offset} + record.bytes > bytes.size()) fail_index();
      segments.push_back(decode_segment(block, ByteSpan(bytes).subspan(record.offset, record.bytes)));
    }
    return segments;
  });
}

SegmentRef TableFile::read_segment(const SegmentSummary& block, uint64_t offset, Lookup by,
                                   uint64_t key) const {
  const size_t count = block.keys[static_cast<size_t>(by)];
  if (count == 0) return nullptr;
  return or_nothing([&]() -> SegmentRef {
    const Extent extent{offset + run_offset(block, static_cast<size_t>(by)), count * sizeof(KeyRecord)};
    const std::byte* run = index_.peek(extent.offset, extent.bytes);
    const Bytes unmapped = run == nullptr ? read(extent) : Bytes();
    if (run == nullptr) run = unmapped.data();
    const auto key_at = [&](size_t index) { return key_record(run, index).key; };
    const KeyRecord record = key_record(run, last_not_above(count, key_at, key));
    auto segment = decode_segment(block, read({offset + record.offset, record.bytes}));
    const bool is_right = block.serials.contains(segment->serial) && segment->first_seq >= block.first_seq &&
                          segment->end_seq() <= block.end_seq &&
                          has_key(*segment, segment->end_seq(), by, key);
    return is_right ? segment : nullptr;
  });
}

Bytes TableFile::encode_block(const SegmentSummary& block, const SegmentList& list) {
  const uint64_t keys_bytes = run_offset(block, kLookups.size());
  Bytes bytes(keys_bytes + sizeof(uint64_t));
  std::vector<KeyRecord> of_segment;
  for (const SegmentRef& segment : list.segments()) {
    const Bytes record = encode_record(StoredSegment{block.fingerprint, segment->file_offset, *segment});
    of_segment.push_back({0, static_cast<uint32_t>(bytes.size()), static_cast<uint32_t>(record.size())});
    bytes.insert(bytes.end(), record.begin(), record.end());
  }
  std::vector<KeyRecord> runs;
  for (const Lookup by : kLookups) {
    const auto& [keys, items] = list.keys()[by];
    for (size_t i = 0; i < keys.size(); ++i) runs.emplace_back(of_segment[items[i]]).key = keys[i];
  }
  const ByteSpan encoded = std::as_bytes(std::span(runs));
  invariant(encoded.size() == keys_bytes, "a table block's summary counts its keys");
  copy_bytes(bytes.data(), encoded);
  save(&bytes[keys_bytes], hash64(encoded, block.fingerprint));
  return bytes;
}

void TableFile::switch_to(Extent list, ByteSpan its_bytes, uint64_t end) const {
  write(kTableHeaderAt, encode_record(Header{list, hash64(its_bytes)}));
  if (const uint64_t size = index_.file().size(); size > end) index_.file().discard(end, size - end);
}

}  // namespace replaydb
