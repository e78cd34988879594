#include "lmdb/plain_writer.h"

#include <fcntl.h>

#include "format/segment_format.h"

namespace replaydb {
namespace {

// LMDB needs any two nodes to fit a page.
constexpr size_t kLargestNode = (kPageBytes - sizeof(lmdb::PageHeader)) / 2 - 2;

Bytes make_node(lmdb::Node node, RecordKey key, ByteSpan value) {
  const RecordKey::Encoded name = key.encode();
  const std::array<ByteSpan, 3> pieces = {bytes_of(node), name, value};
  Bytes bytes(round_up(total_size(pieces), 2));
  join_bytes(bytes.data(), pieces);
  return bytes;
}

}  // namespace

PlainWriter::PlainWriter(const Path& file) : file_(file, O_WRONLY | O_TRUNC) {}

void PlainWriter::put(RecordKey key, ByteSpan value) {
  const size_t size = std::max(value.size(), least_value_bytes(key, kPageBytes));
  lmdb::Node node{static_cast<uint32_t>(size), 0, sizeof(RecordKey::Encoded)};
  if (sizeof node + node.key_bytes + size <= kLargestNode) {
    leaf_nodes_[key] = make_node(node, key, value);
    return;
  }
  const uint64_t pages = lmdb::pages_for_value(size, kPageBytes);
  const lmdb::PageHeader header{next_page_, 0, lmdb::kOverflowPage, static_cast<uint16_t>(pages),
                                static_cast<uint16_t>(pages >> 16)};
  Bytes bytes(pages * kPageBytes);
  join_bytes(bytes.data(), std::array{bytes_of(header), value});
  file_.write(next_page_ * kPageBytes, bytes);
  node.flags = lmdb::kBigNode;
  leaf_nodes_[key] = make_node(node, key, bytes_of(next_page_));
  next_page_ += pages;
  tree_.overflow_pages += pages;
}

PlainWriter::Nodes PlainWriter::write_level(const Nodes& nodes, uint16_t page_flags) {
  Nodes parents;
  size_t left = nodes.size();
  for (auto next = nodes.begin(); next != nodes.end(); ++next_page_) {
    const lmdb::Node link{static_cast<uint32_t>(next_page_), static_cast<uint16_t>(next_page_ >> 32),
                          sizeof(RecordKey::Encoded)};
    parents[next->first] = make_node(link, next->first, {});
    lmdb::PageHeader header{next_page_, 0, page_flags, sizeof header, kPageBytes};
    Bytes page(kPageBytes);
    for (; next != nodes.end(); ++next, --left) {
      // A branch may not have a single child, so the last two nodes stay together.
      const size_t needed = 2 + next->second.size() + (left == 2 ? 2 + std::next(next)->second.size() : 0);
      if (header.lower + needed > header.upper) break;
      header.upper -= next->second.size();
      copy_bytes(&page[header.upper], next->second);
      save(&page[header.lower], header.upper);
      header.lower += 2;
    }
    save(page.data(), header);
    file_.write(next_page_ * kPageBytes, page);
  }
  ++tree_.depth;
  return parents;
}

void PlainWriter::finish() {
  Nodes level = write_level(leaf_nodes_, lmdb::kLeafPage);
  tree_.entries = leaf_nodes_.size();
  tree_.leaf_pages = level.size();
  while (level.size() > 1) {
    level = write_level(level, lmdb::kBranchPage);
    tree_.branch_pages += level.size();
  }
  tree_.root = next_page_ - 1;
  for (uint64_t number = 0; number < lmdb::kMetaPages; ++number) {
    const lmdb::Meta meta{
        .page = {number, 0, lmdb::kMetaPage, 0, 0},
        .magic = lmdb::kMagic,
        .version = 1,
        .map_bytes = next_page_ * kPageBytes,
        .free = {.page_bytes = kPageBytes, .flags = lmdb::kIntegerKeys, .root = lmdb::kNoPage},
        .main = tree_,
        .last_page = next_page_ - 1,
        .transaction = number};
    Bytes page(kPageBytes);
    save(page.data(), meta);
    file_.write(number * kPageBytes, page);
  }
  file_.sync();
}

}  // namespace replaydb
