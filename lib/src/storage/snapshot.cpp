#include "storage/snapshot.h"

#include <bit>

namespace replaydb {
namespace {

// LMDB 0.9's layout on 64-bit little-endian systems.
struct LmdbPage {
  uint64_t number;
  uint16_t unused;
  uint16_t flags;
  uint16_t lower;  // for an overflow page, these two count its pages
  uint16_t upper;
};
struct LmdbNode {
  uint32_t size;  // in a branch, with `flags`: the child's page
  uint16_t flags;
  uint16_t key_bytes;
};
struct LmdbTree {
  uint32_t page_bytes;
  uint16_t flags;
  uint16_t depth;
  uint64_t counts[4];
  uint64_t root;
};
struct LmdbMeta {
  LmdbPage page;
  uint32_t magic;
  uint32_t version;
  uint64_t address;
  uint64_t map_bytes;
  LmdbTree free;
  LmdbTree main;
  uint64_t last_page;
  uint64_t transaction;
};
static_assert(sizeof(LmdbPage) == 16 && sizeof(LmdbNode) == 8 && sizeof(LmdbMeta) == 152);

constexpr uint16_t kBranchPage = 1;
constexpr uint16_t kLeafPage = 2;
constexpr uint16_t kOverflowPage = 4;
constexpr uint16_t kMetaPage = 8;
constexpr uint16_t kBigNode = 1;
constexpr uint64_t kNoPage = UINT64_MAX;
constexpr int kDeepestTree = 12;

void check_tree(bool sound, uint64_t page) {
  if (!sound) fail<CorruptError>("page {} of data.mdb is damaged", page);
}

LmdbMeta read_meta_page(const File& data, uint64_t page, uint64_t offset) {
  // A read may see half of a concurrent write; two equal reads do not.
  std::array<std::byte, sizeof(LmdbMeta)> first{};
  auto second = first;
  data.read(offset, second);
  do {
    first = second;
    data.read(offset, second);
  } while (first != second);
  const auto meta = load<LmdbMeta>(first.data());
  const uint32_t size = meta.free.page_bytes;
  check_tree(meta.page.flags == kMetaPage && meta.magic == kLmdbMagic && meta.version == 1 &&
                 std::has_single_bit(size) && size >= 512 && size <= 65536 && meta.last_page >> 40 == 0 &&
                 meta.main.flags == 0,
             page);
  return meta;
}

}  // namespace

// One descent. With no bounds it visits and checks everything, in either tree.
struct Snapshot::Walk {
  const Snapshot& snapshot;
  std::optional<std::pair<Key, Key>> bounds;
  const Visitor& visit;
  bool free_tree = false;
  uint64_t pages_left = 1 << 24;

  bool descend(uint64_t number, int depth) {
    if (depth == 0 && number == kNoPage) return true;
    const uint64_t size = snapshot.meta_.page_bytes;
    check_tree(number >= 2 && number <= snapshot.meta_.last_page && depth < kDeepestTree && pages_left-- > 0,
               number);
    const Bytes page = snapshot.data_->read(number * size, size);
    const auto header = load<LmdbPage>(page.data());
    const bool branch = header.flags == kBranchPage;
    check_tree(header.number == number && (branch || header.flags == kLeafPage) &&
                   header.lower > sizeof header && header.lower <= header.upper && header.upper <= size,
               number);
    const size_t count = (header.lower - sizeof header) / 2;
    const size_t key_bytes = free_tree ? 8 : sizeof(Key::Encoded);
    const auto node_offset = [&](size_t i) {
      const size_t at = load<uint16_t>(&page[sizeof header + 2 * i]);
      check_tree(at >= header.upper && at + sizeof(LmdbNode) <= size, number);
      const size_t stated = load<LmdbNode>(&page[at]).key_bytes;
      check_tree((stated == key_bytes || (branch && i == 0 && stated == 0)) &&
                     at + sizeof(LmdbNode) + stated <= size,
                 number);
      return at;
    };
    const auto key_at = [&](size_t i) {
      return free_tree ? Key{} : Key::decode(&page[node_offset(i) + sizeof(LmdbNode)]);
    };
    for (size_t i = 0; i < count; ++i) {
      if (bounds && (!branch || i > 0) && key_at(i) >= bounds->second) break;
      if (bounds && (branch ? i + 1 < count && key_at(i + 1) <= bounds->first : key_at(i) < bounds->first))
        continue;
      check_tree(bounds || free_tree || i <= (branch ? 1 : 0) || key_at(i - 1) < key_at(i), number);
      const size_t at = node_offset(i);
      const auto node = load<LmdbNode>(&page[at]);
      const bool go_on = branch
                             ? descend(node.size | uint64_t{node.flags} << 32, depth + 1)
                             : visit(value_at(page, number, at + sizeof node + key_bytes, node, key_at(i)));
      if (!go_on) return false;
    }
    return true;
  }

  [[nodiscard]] Stored value_at(const Bytes& page, uint64_t number, size_t at, LmdbNode node, Key key) const {
    const uint64_t size = page.size();
    const bool big = node.flags == kBigNode;
    check_tree((big || node.flags == 0) && at + (big ? 8 : node.size) <= size, number);
    if (!big) return {key, number * size + at, node.size, ByteSpan(page).subspan(at, node.size)};
    const auto first = load<uint64_t>(&page[at]);
    const uint64_t pages = round_up(sizeof(LmdbPage) + node.size, size) / size;
    check_tree(first >= 2 && first <= snapshot.meta_.last_page &&
                   first + pages <= snapshot.meta_.last_page + 1 && node.size <= 256 * kMiB,
               number);
    return {key, first * size + sizeof(LmdbPage), node.size, {}};
  }
};

Snapshot::Meta Snapshot::read_meta(const File& data) {
  for (uint64_t last_gap = 0;;) {
    const LmdbMeta even = read_meta_page(data, 0, 0);
    const LmdbMeta odd = read_meta_page(data, 1, even.free.page_bytes);
    const LmdbMeta& newer = odd.transaction > even.transaction ? odd : even;
    // The two pages alternate. Any other gap is damage, unless commits landed between the two reads.
    if (newer.transaction - std::min(even.transaction, odd.transaction) == 1 && even.transaction % 2 == 0) {
      check_tree(odd.free.page_bytes == even.free.page_bytes, 1);
      return {newer.transaction, newer.free.page_bytes, newer.free.root, newer.main.root, newer.last_page};
    }
    const uint64_t gap = even.transaction + odd.transaction + 1;
    check_tree(gap != last_gap, 0);
    last_gap = gap;
  }
}

Snapshot::Snapshot(const File& data) : data_(&data), meta_(read_meta(data)) {}

// Pages that transaction n + 1 frees are first reused by n + 3, which starts once n + 2 is committed.
bool Snapshot::outdated() const { return read_meta(*data_).transaction > meta_.transaction + 1; }

bool Snapshot::scan(Kind kind, const SerialSet& serials, const Visitor& visit) const {
  return std::ranges::all_of(serials.ranges, [&](const SerialSet::Range& range) {
    return Walk{*this, {{{kind, range.begin}, {kind, range.end}}}, visit}.descend(meta_.main_root, 0);
  });
}

Bytes Snapshot::read(const Stored& value) const {
  return value.in_page.empty() ? data_->read(value.offset, value.size)
                               : Bytes(value.in_page.begin(), value.in_page.end());
}

std::optional<Bytes> Snapshot::find(Key key) const {
  std::optional<Bytes> found;
  scan(key.kind, SerialSet::between(key.serial, key.serial + 1), [&](const Stored& value) {
    if (value.key == key) found = read(value);
    return !found;
  });
  return found;
}

std::vector<CheckpointRecord> Snapshot::checkpoints(const Root& root) const {
  std::vector<CheckpointRecord> records;
  for (const SerialSet::Range& range : root.checkpoints.ranges) {
    for (uint64_t serial = range.begin; serial < range.end; ++serial) {
      records.push_back(get<CheckpointRecord>({Kind::checkpoint, serial}, "a checkpoint's record"));
    }
  }
  return records;
}

void Snapshot::check_trees() const {
  const uint64_t file_bytes = data_->size();
  const Visitor in_file = [&](const Stored& value) {
    if (value.offset + value.size > file_bytes)
      fail<CorruptError>("data.mdb is truncated to {} bytes", file_bytes);
    return true;
  };
  Walk{*this, {}, in_file}.descend(meta_.main_root, 0);
  const Visitor free_pages = [&](const Stored& value) {
    const Bytes list = read(value);
    const uint64_t page = value.offset / meta_.page_bytes;
    check_tree(list.size() >= 8 && load<uint64_t>(list.data()) < list.size() / 8, page);
    for (uint64_t i = 1, above = meta_.last_page + 1; i <= load<uint64_t>(list.data()); ++i) {
      const auto number = load<uint64_t>(&list[8 * i]);
      check_tree(number >= 2 && number < above, page);
      above = number;
    }
    return true;
  };
  Walk{*this, {}, free_pages, true}.descend(meta_.free_root, 0);
}

bool Snapshot::erasable(const Stored& value) const {
  if (!value.in_page.empty() || value.size == 0) return true;
  const auto header = load<LmdbPage>(data_->read(value.offset - sizeof(LmdbPage), sizeof(LmdbPage)).data());
  const uint64_t pages = header.lower | uint64_t{header.upper} << 16;
  return header.number == value.offset / meta_.page_bytes && header.flags == kOverflowPage &&
         pages == round_up(sizeof header + value.size, meta_.page_bytes) / meta_.page_bytes;
}

// A sound file can be short too: LMDB never writes a page that it frees in the transaction that took it.
void Snapshot::check_size() const {
  if (data_->size() < (meta_.last_page + 1) * meta_.page_bytes) check_trees();
}

}  // namespace replaydb
