#include "table/table_file.h"

#include <fcntl.h>

#include "lmdb/directory.h"
#include "shared/shared_index.h"

namespace replaydb {
namespace {

constexpr const char* kWhat = "the shared index";
constexpr uint64_t kHeaderRecordBytes = 32;

// Each record has its block's fingerprint, since another block may later be written in the same place.
struct StoredKeys {
  uint64_t fingerprint = 0;
  Lookup by{};
  std::vector<uint64_t> keys;
  std::vector<uint64_t> entries;  // an offset in the block, then 32 bits of size
  void fields(auto& io) { io(fingerprint, by, keys, entries); }

  static uint64_t encoded_bytes(uint64_t count) { return 8 + 1 + 2 * (4 + 8 * count) + 8; }
  [[nodiscard]] TableFile::Extent entry(size_t i) const {
    return {entries[i] >> 32, entries[i] & UINT32_MAX};
  }
};

struct StoredSegment {
  uint64_t fingerprint = 0;
  uint64_t file_offset = 0;
  SegmentEntry entry;
  void fields(auto& io) { io(fingerprint, file_offset, entry); }
};

// A stored block consists of its three KeyColumns, and then its segments.
uint64_t column_offset(const SegmentSummary& block, size_t column) {
  uint64_t offset = 0;
  for (size_t i = 0; i < column; ++i) offset += StoredKeys::encoded_bytes(block.keys[i]);
  return offset;
}

TableFile::Extent column_extent(const SegmentSummary& block, uint64_t offset, Lookup by) {
  const auto column = static_cast<size_t>(by);
  return {offset + column_offset(block, column), StoredKeys::encoded_bytes(block.keys[column])};
}

StoredKeys decode_keys(const SegmentSummary& block, Lookup by, ByteSpan bytes) {
  auto stored = decode_record<StoredKeys>(bytes, kWhat);
  if (stored.fingerprint != block.fingerprint || stored.by != by || stored.keys.empty() ||
      stored.keys.size() != stored.entries.size())
    fail<CorruptError>("{} has another table block there", kWhat);
  return stored;
}

std::shared_ptr<Segment> decode_segment(const SegmentSummary& block, ByteSpan bytes) {
  auto stored = decode_record<StoredSegment>(bytes, kWhat);
  if (stored.fingerprint != block.fingerprint || !stored.entry.is_valid() || stored.file_offset >> 62 != 0)
    fail<CorruptError>("{} has another table block there", kWhat);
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

TableFile::TableFile(const Path& directory)
    : file_(File::try_open(directory / kIndexFile, O_RDWR)), writable_(static_cast<bool>(file_)) {
  if (!file_) file_ = File::try_open(directory / kIndexFile, O_RDONLY);
}

bool TableFile::is_outdated() const {
  return file_ ? file_.replaced() : static_cast<bool>(File::try_open(file_.path(), O_RDONLY));
}

void TableFile::forget_list() const noexcept {
  if (writable_ && read_header() != Header{})
    or_nothing([&] { return file_.truncate(kTableBlocksAt), true; });
}

Bytes TableFile::read(Extent extent) const {
  // A wrong size must not be allocated. A small read just fails, which spares each lookup a system call.
  if (extent.bytes > kMiB && extent.bytes > file_.size()) fail<CorruptError>("{} is damaged", kWhat);
  return file_.read(extent.offset, extent.bytes);
}

TableFile::Header TableFile::read_header() const {
  // A store too small for a closed block has no header, and should not pay for an exception.
  if (!file_ || or_nothing([&] { return file_.size(); }) <= kTableBlocksAt) return {};
  return or_nothing([&] { return decode_record<Header>(read({kTableHeaderAt, kHeaderRecordBytes}), kWhat); });
}

std::vector<TableFile::Listed> TableFile::read_list(const Header& header) const {
  if (header.list.bytes == 0) return {};
  return or_nothing([&] {
    auto listed = decode_record<std::vector<Listed>>(read(header.list), kWhat);
    const uint64_t file_bytes = file_.size();
    std::erase_if(listed, [&](const Listed& block) { return !is_plausible(block, file_bytes); });
    return listed;
  });
}

std::vector<std::shared_ptr<Segment>> TableFile::read_block(const SegmentSummary& block,
                                                            uint64_t offset) const {
  return or_nothing([&] {
    const StoredKeys stored =
        decode_keys(block, Lookup::seq, read(column_extent(block, offset, Lookup::seq)));
    const Extent last = stored.entry(stored.keys.size() - 1);
    const Bytes bytes = read({offset, last.offset + last.bytes});
    std::vector<std::shared_ptr<Segment>> segments;
    segments.reserve(stored.keys.size());
    for (size_t i = 0; i < stored.keys.size(); ++i) {
      const Extent entry = stored.entry(i);
      if (entry.offset + entry.bytes > bytes.size()) fail<CorruptError>("{} is damaged", kWhat);
      segments.push_back(decode_segment(block, ByteSpan(bytes).subspan(entry.offset, entry.bytes)));
    }
    return segments;
  });
}

SegmentRef TableFile::read_segment(const SegmentSummary& block, uint64_t offset, Lookup by,
                                   uint64_t key) const {
  return or_nothing([&] {
    const StoredKeys stored = decode_keys(block, by, read(column_extent(block, offset, by)));
    const Extent entry = stored.entry(last_not_above(stored.keys, key));
    auto segment = decode_segment(block, read({offset + entry.offset, entry.bytes}));
    if (!block.serials.contains(segment->serial) || segment->first_seq < block.first_seq ||
        segment->end_seq() > block.end_seq ||
        (by == Lookup::seq && (key < segment->first_seq || key >= segment->end_seq())))
      fail<CorruptError>("{} is damaged", kWhat);
    return segment;
  });
}

Bytes TableFile::encode_block(const SegmentSummary& block, const SegmentList& list) {
  Bytes bytes(column_offset(block, kLookups.size()));
  std::vector<uint64_t> entries;
  for (const SegmentRef& segment : list.segments()) {
    const Bytes entry = encode_record(StoredSegment{block.fingerprint, segment->file_offset, *segment});
    entries.push_back(bytes.size() << 32 | entry.size());
    bytes.insert(bytes.end(), entry.begin(), entry.end());
  }
  for (const Lookup by : kLookups) {
    StoredKeys stored{block.fingerprint, by, list.keys()[by].keys};
    for (const uint32_t segment : list.keys()[by].items) stored.entries.push_back(entries[segment]);
    const Bytes column = encode_record(stored);
    const Extent extent = column_extent(block, 0, by);
    invariant(column.size() == extent.bytes, "a table block's summary counts its keys");
    copy_bytes(&bytes[extent.offset], column);
  }
  return bytes;
}

void TableFile::switch_to(Extent list, ByteSpan its_bytes, uint64_t end) const {
  file_.write(kTableHeaderAt, encode_record(Header{list, hash64(its_bytes)}));
  if (file_.size() > end) file_.truncate(end);
}

}  // namespace replaydb
