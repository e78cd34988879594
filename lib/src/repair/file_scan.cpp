#include "repair/file_scan.h"

#include "base/waiting.h"
#include "repair/mending.h"

namespace replaydb {
namespace {

constexpr size_t kValueAt = sizeof(lmdb::Node) + sizeof(RecordKey::Encoded);  // in a node
constexpr size_t kLargestGuessedRecord = 4 * kMiB;

// Each page starts with its own number, which reveals the page size even if both meta pages are gone.
uint64_t guess_page_bytes(const File& data) {
  std::pair<int, uint64_t> best = {0, kPageBytes};
  for (uint64_t size = 512; size <= 65536; size *= 2) {
    int matches = 0;
    for (uint64_t page = 1; page < 64 && page * size + 8 <= data.size(); ++page)
      matches += load<uint64_t>(data.read(page * size, 8).data()) == page ? 1 : 0;
    if (matches > best.first) best = {matches, size};
  }
  return best.second;
}

// A node of a leaf page, none of whose bytes is checked.
struct LooseNode {
  lmdb::Node header;
  RecordKey::Encoded name;
  uint64_t inline_offset;  // in the file
  uint64_t first_page;     // valid if big()

  [[nodiscard]] RecordKey key() const { return RecordKey::decode(name.data()); }
  [[nodiscard]] bool big() const { return (header.flags & lmdb::kBigNode) != 0; }
};

class Search {
 public:
  explicit Search(const File& data)
      : data_(data), file_bytes_(data.size()), page_bytes_(guess_page_bytes(data)) {}

  FileScan run() && {
    survey_pages();
    follow_metas();
    for (const uint64_t page : last_leaves_) {
      for (const LooseNode& node : listed_nodes(page)) {
        if (node.big()) ++claims_[node.first_page];
      }
    }
    for (const uint64_t page : last_leaves_) read_listed(page);
    drop_log_out_of_order();
    for (const uint64_t page : previous_leaves_) {
      for (const LooseNode& node : listed_nodes(page)) take_loose(node, Reach::previous_commit);
    }
    for (const uint64_t page : leaves_) {
      for (const LooseNode& node : likely_nodes(page)) take_loose(node, Reach::search);
      note_gaps(page);
    }
    for (auto& [key, found] : scan_.records)
      std::ranges::stable_sort(found, std::greater(), &FoundRecord::reach);
    return std::move(scan_);
  }

 private:
  [[nodiscard]] uint64_t page_count() const { return file_bytes_ / page_bytes_; }
  [[nodiscard]] Bytes read_page(uint64_t page) const { return data_.read(page * page_bytes_, page_bytes_); }
  [[nodiscard]] uint64_t value_offset(uint64_t page) const {
    return page * page_bytes_ + sizeof(lmdb::PageHeader);
  }

  void survey_pages() {
    const uint64_t pages_per_read = kMiB / page_bytes_;
    for (uint64_t first = 0; first < page_count(); first += pages_per_read, check_interrupt()) {
      const uint64_t end = std::min(first + pages_per_read, page_count());
      const Bytes pages = data_.read(first * page_bytes_, (end - first) * page_bytes_);
      for (uint64_t page = std::max(first, lmdb::kMetaPages); page < end; ++page) {
        const auto header = load<lmdb::PageHeader>(&pages[(page - first) * page_bytes_]);
        if (header.number != page) continue;
        if (header.flags == lmdb::kOverflowPage) scan_.large_values.push_back(value_offset(page));
        if (header.flags == lmdb::kLeafPage) leaves_.insert(page);
      }
    }
  }

  void follow_metas() {
    if (page_count() < lmdb::kMetaPages) return;
    std::array<lmdb::Meta, 2> metas{};
    std::array<uint64_t, 2> witnessed{};
    for (size_t i = 0; i < metas.size(); ++i) {
      metas[i] = load<lmdb::Meta>(read_page(i).data());
      metas[i].free.page_bytes = page_bytes_;
      // A free list that has lost its last entries would name an earlier transaction.
      const auto witness = [&] {
        lmdb::audit_tree(data_, metas[i], lmdb::Table::free, [](uint64_t) {}, [](const LmdbValue&) {});
        return lmdb::last_freeing_transaction(data_, metas[i]);
      };
      witnessed[i] = unless_damaged(witness).value_or(0);
    }
    const bool odd_is_newer = std::ranges::max(witnessed) - std::ranges::min(witnessed) == 1
                                  ? witnessed[1] > witnessed[0]
                                  : metas[1].transaction > metas[0].transaction;
    const lmdb::Meta& newest = metas[odd_is_newer ? 1 : 0];
    last_leaves_ = leaves_under(newest.main.root);
    previous_leaves_ = leaves_under(metas[odd_is_newer ? 0 : 1].main.root);
    unless_damaged([&] {
      lmdb::each_free_page(data_, newest, [&](uint64_t page) {
        if (!std::ranges::binary_search(scan_.large_values, value_offset(page))) return;
        ++claims_[page];
        scan_.freed_values.insert(value_offset(page));
      });
      return true;
    });
  }

  // Returns the leaf pages in the tree's order.
  std::vector<uint64_t> leaves_under(uint64_t root) {
    std::vector<uint64_t> leaves;
    std::set<uint64_t> seen;
    for (std::vector<uint64_t> stack = {root}; !stack.empty(); check_interrupt()) {
      const uint64_t page = stack.back();
      stack.pop_back();
      if (page < lmdb::kMetaPages || page >= page_count() || !seen.insert(page).second) continue;
      const auto header = load<lmdb::PageHeader>(read_page(page).data());
      if (header.flags != lmdb::kBranchPage) {
        leaves_.insert(page);
        // If both the number and the flags are wrong, this may be no tree page, and its list of offsets would
        // be noise.
        if (header.number == page || header.flags == lmdb::kLeafPage) leaves.push_back(page);
        continue;
      }
      const std::vector<LooseNode> children = listed_nodes(page);
      for (auto child = children.rbegin(); child != children.rend(); ++child)
        stack.push_back(child->header.child());
    }
    return leaves;
  }

  [[nodiscard]] LooseNode node_at(uint64_t number, Bytes& page, size_t at) const {
    page.resize(page_bytes_ + kValueAt + 8);  // a branch's last node may be shorter than a leaf's
    return {load<lmdb::Node>(&page[at]), load<RecordKey::Encoded>(&page[at + sizeof(lmdb::Node)]),
            number * page_bytes_ + at + kValueAt, load<uint64_t>(&page[at + kValueAt])};
  }

  // Returns the nodes that the page's list of offsets names, in that order.
  [[nodiscard]] std::vector<LooseNode> listed_nodes(uint64_t number) const {
    Bytes page = read_page(number);
    const auto header = load<lmdb::PageHeader>(page.data());
    std::vector<LooseNode> nodes;
    for (size_t slot = sizeof header; slot + 2 <= std::min<size_t>(header.lower, page_bytes_); slot += 2) {
      const size_t at = load<uint16_t>(&page[slot]);
      if (at > slot && at + sizeof(lmdb::Node) <= page_bytes_) nodes.push_back(node_at(number, page, at));
    }
    return nodes;
  }

  // Returns whatever looks like a node, wherever it lies in the page.
  [[nodiscard]] std::vector<LooseNode> likely_nodes(uint64_t number) const {
    check_interrupt();
    Bytes page = read_page(number);
    std::vector<LooseNode> nodes;
    for (size_t at = sizeof(lmdb::PageHeader); at + kValueAt < page_bytes_; at += 2) {
      const LooseNode node = node_at(number, page, at);
      if (node.header.key_bytes == node.name.size() && node.header.flags <= lmdb::kBigNode)
        nodes.push_back(node);
    }
    return nodes;
  }

  // Returns an empty value if the node's bytes would not lie within the file, or for a small value within the
  // node's page.
  [[nodiscard]] FoundValue value_of(const LooseNode& node) const {
    if (node.big() && node.first_page >= page_count()) return {};
    // A damaged size must not cause a read of gigabytes.
    if (node.big() && node.header.size > kLargestGuessedRecord &&
        load<lmdb::PageHeader>(read_page(node.first_page).data()).overflow_pages() !=
            lmdb::pages_for_value(node.header.size, page_bytes_))
      return {};
    const uint64_t offset = node.big() ? value_offset(node.first_page) : node.inline_offset;
    const uint64_t end = node.big() ? file_bytes_ : round_up(offset, page_bytes_);
    return offset + node.header.size <= end ? FoundValue{offset, node.header.size} : FoundValue{};
  }

  [[nodiscard]] std::optional<FoundValue> sound_record(const LooseNode& node) const {
    const FoundValue value = value_of(node);
    return checksum_holds(data_.read(value.offset, value.size)) ? std::optional(value) : std::nullopt;
  }

  [[nodiscard]] std::optional<FoundValue> under_another_page(LooseNode node) const {
    const uint64_t stated = node.first_page;
    for (int bit = 0; node.big() && bit < 64; ++bit) {
      node.first_page = stated ^ uint64_t { 1 } << bit;
      if (claims_.contains(node.first_page)) continue;
      if (auto value = sound_record(node)) return value;
    }
    return {};
  }

  [[nodiscard]] std::optional<FoundValue> under_another_header(const LooseNode& node) const {
    for (int bit = 0; bit <= 32; ++bit) {
      LooseNode other = node;
      if (bit < 32) other.header.size ^= 1U << bit;
      if (bit == 32) other.header.flags ^= lmdb::kBigNode;
      if (other.header.size > kLargestGuessedRecord) continue;
      if (auto value = sound_record(other)) return value;
    }
    return {};
  }

  // Recovers the record of a node of the last commit. One of the node's header, its page number and the
  // record's bytes may be damaged.
  std::optional<FoundValue> recover(const LooseNode& node) {
    auto value = sound_record(node);
    // If the page is also free or claimed by another node, a valid record there may not be this node's.
    if (value && node.big() && claims_.at(node.first_page) > 1 && under_another_page(node)) return {};
    if (!value) value = under_another_header(node);
    if (!value) value = under_another_page(node);
    if (value) return value;
    value = value_of(node);
    value->mended = data_.read(value->offset, value->size);
    return mender_.mend(value->mended) ? value : std::nullopt;
  }

  void read_listed(uint64_t page) {
    for (const LooseNode& node : listed_nodes(page)) {
      check_interrupt();
      if (!visited_.insert(node.inline_offset).second) continue;
      std::optional<FoundValue> value;
      if (names_value_bytes(node.key())) {
        note_place(node, Reach::last_commit);
        if (node.header.size < kLargestGuessedRecord / 16)
          value = sound_record(node);  // this may be an entry whose key has the wrong part
      } else {
        value = recover(node);
      }
      const auto key = value ? note_record(node, std::move(*value), Reach::last_commit) : std::nullopt;
      if (!key || key->kind != Kind::log) continue;
      // A damaged branch may also lead to an earlier copy of a leaf, whose records are repeats and not
      // misplaced.
      const bool is_repeat = !listed_log_.insert(*key).second && scan_.records[*key].size() == 1;
      if (!is_repeat) log_order_.push_back(*key);
    }
  }

  // Later log records win, so a record whose damaged key has jumped over others would bring old priorities
  // back.
  void drop_log_out_of_order() {
    for (size_t i = 1; i < log_order_.size(); ++i) {
      if (log_order_[i - 1] < log_order_[i]) continue;
      scan_.records.erase(log_order_[i - 1]);
      scan_.records.erase(log_order_[i]);
    }
  }

  void take_loose(const LooseNode& node, Reach reach) {
    if (visited_.contains(node.inline_offset)) return;
    if (reach != Reach::search) visited_.insert(node.inline_offset);
    if (names_value_bytes(node.key())) return note_place(node, reach);
    if (node.big() && !large_records_.emplace(node.key(), node.first_page).second) return;
    if (auto value = sound_record(node)) note_record(node, std::move(*value), reach);
  }

  void note_gaps(uint64_t page) {
    const std::vector<LooseNode> nodes = listed_nodes(page);
    for (size_t i = 1; i < nodes.size(); ++i) {
      const RecordKey before = nodes[i - 1].key();
      const RecordKey after = nodes[i].key();
      if (before.kind == after.kind && (after.kind == Kind::log || after.kind == Kind::journal))
        scan_.passed_over[after.kind].add(SerialSet::between(before.serial + 1, after.serial));
    }
  }

  void note_place(const LooseNode& node, Reach reach) {
    if (node.big() && node.first_page >= page_count()) return;
    const std::pair place(node.big() ? value_offset(node.first_page) : node.inline_offset, reach);
    const auto [begin, end] = scan_.places.equal_range(node.key().serial);
    if (std::none_of(begin, end, [&](const auto& known) { return known.second.first == place.first; }))
      scan_.places.emplace(node.key().serial, place);
  }

  std::optional<RecordKey> note_record(const LooseNode& node, FoundValue value, Reach reach) {
    FoundRecord record{std::move(value), 0, reach};
    const Bytes bytes = record.read(data_);
    record.checksum = load<uint64_t>(&bytes[bytes.size() - 8]);
    const auto key = fitting_key(node.name, bytes);
    if (!key) return {};
    std::vector<FoundRecord>& known = scan_.records[*key];
    if (std::ranges::count(known, record.checksum, &FoundRecord::checksum) == 0)
      known.push_back(std::move(record));
    return key;
  }

  const File& data_;
  uint64_t file_bytes_;
  uint64_t page_bytes_;
  std::set<uint64_t> leaves_;
  std::vector<uint64_t> last_leaves_;
  std::vector<uint64_t> previous_leaves_;
  // Counts how often the last commit's nodes and free list claim each large value's first page.
  std::map<uint64_t, int> claims_;
  std::set<uint64_t> visited_;  // nodes, by their offset in the file
  std::set<std::pair<RecordKey, uint64_t>> large_records_;
  std::vector<RecordKey> log_order_;
  std::set<RecordKey> listed_log_;  // the keys of `log_order_`
  RecordCorrector mender_;
  FileScan scan_;
};

}  // namespace

FileScan search_file(const File& data) { return Search(data).run(); }

}  // namespace replaydb
