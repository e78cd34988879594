#include "lmdb/lmdb_tree.h"

#include <bit>

namespace replaydb::lmdb {
namespace {

constexpr int kDeepestTree = 12;
constexpr uint64_t kLargestValue = 256 * kMiB;
constexpr RecordKey kMinKey{Kind{0}, 0, 0};
constexpr RecordKey kPastAllKeys{Kind{UINT8_MAX}, UINT64_MAX, UINT8_MAX};

Meta read_meta(const File& data, uint64_t page, uint64_t offset) {
  // A read may see half of a concurrent write; two equal reads do not.
  std::array<std::byte, sizeof(Meta)> first{};
  auto second = first;
  data.read(offset, second);
  do {
    first = second;
    data.read(offset, second);
  } while (first != second);
  const auto meta = load<Meta>(first.data());
  const uint64_t size = meta.page_bytes();
  check_page(meta.page.number == page && meta.page.flags == kMetaPage && meta.magic == kMagic &&
                 meta.version == 1 && std::has_single_bit(size) && size >= 512 && size <= 65536 &&
                 meta.last_page >> 40 == 0 && meta.main.flags == 0 &&
                 (meta.free.flags & ~kNoSubdirectory) == kIntegerKeys &&
                 std::max(meta.free.depth, meta.main.depth) <= kDeepestTree,
             page);
  return meta;
}

// The keys that a page may hold.
struct KeyRange {
  RecordKey begin = kMinKey;
  RecordKey end = kPastAllKeys;
};

// A page whose nodes all lie within it, with keys that ascend within their range.
class TreePage {
 public:
  TreePage(const File& data, const Meta& meta, Table table, uint64_t number, bool branch, KeyRange range)
      : meta_(meta), table_(table), number_(number), branch_(branch), range_(range) {
    check(number >= kMetaPages && number <= meta.last_page);
    bytes_ = data.read(number * meta.page_bytes(), meta.page_bytes());
    header_ = load<PageHeader>(bytes_.data());
    check(header_.number == number && header_.flags == (branch ? kBranchPage : kLeafPage) &&
          header_.lower > sizeof header_ && header_.lower % 2 == 0 && header_.lower <= header_.upper &&
          header_.upper <= bytes_.size());
    RecordKey before = range.begin;
    for (size_t i = 0; i < size(); ++i) {
      check(offset(i) >= header_.upper && offset(i) + sizeof(Node) <= bytes_.size());
      const Node found = node(i);
      check((found.key_bytes == key_bytes() || (branch && i == 0 && found.key_bytes == 0)) &&
            (branch || found.flags <= kBigNode) && offset(i) + node_bytes(i) <= bytes_.size());
      const RecordKey here = key(i);
      check((i == 0 ? before <= here : before < here) && here < range.end);
      before = here;
    }
  }

  [[nodiscard]] size_t size() const { return (header_.lower - sizeof header_) / 2; }
  [[nodiscard]] Node node(size_t i) const { return load<Node>(&bytes_[offset(i)]); }
  [[nodiscard]] KeyRange range_of(size_t i) const {
    return {key(i), i + 1 < size() ? key(i + 1) : range_.end};
  }

  // LMDB ignores the first key of a branch.
  [[nodiscard]] RecordKey key(size_t i) const {
    if (branch_ && i == 0) return range_.begin;
    const std::byte* stored = &bytes_[offset(i) + sizeof(Node)];
    return table_ == Table::main ? RecordKey::decode(stored) : RecordKey{Kind{0}, load<uint64_t>(stored), 0};
  }

  [[nodiscard]] LmdbValue value(size_t i) const {
    const Node found = node(i);
    const size_t at = offset(i) + sizeof found + key_bytes();
    if (found.flags != kBigNode)
      return {key(i), number_ * bytes_.size() + at, found.size, false,
              ByteSpan(bytes_).subspan(at, found.size)};
    const auto first = load<uint64_t>(&bytes_[at]);
    check(first >= kMetaPages && first <= meta_.last_page && found.size <= kLargestValue &&
          first + pages_for_value(found.size, bytes_.size()) <= meta_.last_page + 1);
    return {key(i), first * bytes_.size() + sizeof(PageHeader), found.size, true};
  }

  // LMDB adds and removes nodes as if there were no gap or overlap between them.
  void check_packed() const {
    std::vector<std::pair<size_t, size_t>> extents;
    extents.reserve(size());
    for (size_t i = 0; i < size(); ++i) extents.emplace_back(offset(i), round_up(node_bytes(i), 2));
    std::ranges::sort(extents);
    size_t next = header_.upper;
    for (const auto& [at, bytes] : extents) check(std::exchange(next, at + bytes) == at);
    check(next == bytes_.size());
  }

 private:
  void check(bool sound) const { check_page(sound, number_); }
  [[nodiscard]] size_t key_bytes() const { return table_ == Table::free ? 8 : sizeof(RecordKey::Encoded); }
  [[nodiscard]] size_t offset(size_t i) const { return load<uint16_t>(&bytes_[sizeof header_ + 2 * i]); }
  [[nodiscard]] size_t node_bytes(size_t i) const {
    const Node found = node(i);
    return sizeof found + found.key_bytes + (branch_ ? 0 : found.flags == kBigNode ? 8 : size_t{found.size});
  }

  const Meta& meta_;
  Table table_;
  uint64_t number_;
  bool branch_;
  KeyRange range_;
  Bytes bytes_;
  PageHeader header_{};
};

// One descent through a tree. The ranges of keys narrow on the way, so no leaf is reached twice.
struct Walk {
  const File& data;
  const Meta& meta;
  Table table;
  KeyRange wanted;
  const ValueVisitor& visit;
  const std::function<void(uint64_t)>* audit_page = nullptr;

  [[nodiscard]] bool run() const {
    const Tree& tree = table == Table::free ? meta.free : meta.main;
    check_page((tree.root == kNoPage) == (tree.depth == 0), meta.page.number);
    return tree.depth == 0 || descend(tree.root, tree.depth, {});
  }

  [[nodiscard]] bool descend(uint64_t number, int levels, KeyRange range) const {
    const TreePage page(data, meta, table, number, levels > 1, range);
    if (audit_page != nullptr) {
      page.check_packed();
      (*audit_page)(number);
    }
    for (size_t i = 0; i < page.size() && page.key(i) < wanted.end; ++i) {
      if (levels > 1 ? page.range_of(i).end <= wanted.begin : page.key(i) < wanted.begin) continue;
      if (!(levels > 1 ? descend(page.node(i).child(), levels - 1, page.range_of(i)) : visit(page.value(i))))
        return false;
    }
    return true;
  }
};

}  // namespace

void check_page(bool sound, uint64_t page) {
  if (!sound) fail<CorruptError>("page {} of data.mdb is damaged", page);
}

Metas read_metas(const File& data) {
  for (std::optional<std::pair<uint64_t, uint64_t>> seen;;) {
    const Meta even = read_meta(data, 0, 0);
    const Meta odd = read_meta(data, 1, even.page_bytes());
    const Metas metas = odd.transaction > even.transaction ? Metas{odd, even} : Metas{even, odd};
    // The two transaction numbers must be consecutive. Any other gap is damage, unless commits landed between
    // the two reads.
    if (metas.newest.transaction - metas.previous.transaction == 1 && even.transaction % 2 == 0) {
      check_page(odd.page_bytes() == even.page_bytes(), 1);
      return metas;
    }
    const std::pair now(even.transaction, odd.transaction);
    check_page(std::exchange(seen, now) != now, 0);
  }
}

bool scan(const File& data, const Meta& meta, RecordKey begin, RecordKey end, const ValueVisitor& visit) {
  return Walk{data, meta, Table::main, {begin, end}, visit}.run();
}

void audit_tree(const File& data, const Meta& meta, Table table,
                const std::function<void(uint64_t)>& visit_page,
                const std::function<void(const LmdbValue&)>& visit) {
  uint64_t entries = 0;
  const ValueVisitor count = [&](const LmdbValue& value) {
    ++entries;
    visit(value);
    return true;
  };
  const bool whole = Walk{data, meta, table, {}, count, &visit_page}.run();
  check_page(whole && entries == (table == Table::free ? meta.free : meta.main).entries, meta.page.number);
}

void audit_free_records(const File& data, const Meta& meta, uint64_t first_transaction,
                        const std::function<bool(const LmdbValue&, uint64_t)>& visit) {
  uint64_t leaf = 0;
  const std::function<void(uint64_t)> enter = [&](uint64_t page) { leaf = page; };
  const ValueVisitor visit_record = [&](const LmdbValue& record) { return visit(record, leaf); };
  std::ignore =
      Walk{data, meta, Table::free, {.begin = {Kind{0}, first_transaction}}, visit_record, &enter}.run();
}

void each_free_page(const File& data, const Meta& meta, const std::function<void(uint64_t)>& visit,
                    uint64_t end) {
  const ValueVisitor list_pages = [&](const LmdbValue& value) {
    if (value.key.serial >= end) return false;
    const Bytes list = value.read(data);
    const uint64_t page = value.offset / meta.page_bytes();
    check_page(value.key.serial > 0 && list.size() >= 8 && load<uint64_t>(list.data()) < list.size() / 8,
               page);
    for (uint64_t i = 1, above = meta.last_page + 1; i <= load<uint64_t>(list.data()); ++i) {
      const auto number = load<uint64_t>(&list[8 * i]);
      check_page(number >= kMetaPages && number < std::exchange(above, number), page);
      visit(number);
    }
    return true;
  };
  std::ignore = Walk{data, meta, Table::free, {}, list_pages}.run();
}

uint64_t last_freeing_transaction(const File& data, const Meta& meta) {
  if (meta.free.root == kNoPage) return std::min<uint64_t>(meta.transaction, 1);
  uint64_t number = meta.free.root;
  for (int levels = std::min<int>(meta.free.depth, kDeepestTree);; --levels) {
    const TreePage page(data, meta, Table::free, number, levels > 1, {});
    if (levels <= 1) return page.key(page.size() - 1).serial;
    number = page.node(page.size() - 1).child();
  }
}

uint64_t claimed_pages(const File& data, const Meta& meta, const LmdbValue& value) {
  const auto header =
      load<PageHeader>(data.read(value.offset - sizeof(PageHeader), sizeof(PageHeader)).data());
  const bool sound = header.number == value.offset / meta.page_bytes() && header.flags == kOverflowPage;
  return sound ? header.overflow_pages() : 0;
}

}  // namespace replaydb::lmdb
