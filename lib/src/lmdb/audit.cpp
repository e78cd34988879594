#include "lmdb/audit.h"

#include <set>

#include "base/waiting.h"

namespace replaydb {
namespace {

// A bit for each page of a pass takes 4 MiB. A larger file is checked in several passes.
constexpr uint64_t kPagesPerPass = uint64_t{1} << 25;

// Records which pages in one range of the file are accounted for.
class PageLedger {
 public:
  PageLedger(uint64_t begin, uint64_t end)
      : begin_(begin), end_(end), words_(round_up(end - begin, 64) / 64) {}

  void claim(uint64_t first, uint64_t count) {
    const uint64_t end = std::min(first + count, end_);
    for (uint64_t page = std::max(first, begin_); page < end;) {
      const uint64_t bit = (page - begin_) % 64;
      const uint64_t run = std::min(64 - bit, end - page);
      const uint64_t mask = ~uint64_t{0} >> (64 - run) << bit;
      uint64_t& word = words_[(page - begin_) / 64];
      if ((word & mask) != 0)
        fail<CorruptError>("page {} of data.mdb is claimed twice",
                           page - bit + std::countr_zero(word & mask));
      word |= mask;
      page += run;
    }
  }

  void check_all_claimed() const {
    for (size_t i = 0; i < words_.size(); ++i) {
      const uint64_t page = begin_ + 64 * i + std::countr_one(words_[i]);
      if (~words_[i] != 0 && page < end_)
        fail<CorruptError>("page {} of data.mdb is neither used nor free", page);
    }
  }

 private:
  uint64_t begin_;
  uint64_t end_;
  std::vector<uint64_t> words_;
};

void claim_tree(const LmdbReader& reader, lmdb::Table table, PageLedger& ledger) {
  const File& data = reader.file();
  const lmdb::Meta& meta = reader.metas().newest;
  const uint64_t file_bytes = data.size();
  const auto claim_page = [&](uint64_t page) {
    check_interrupt();
    ledger.claim(page, 1);
  };
  lmdb::audit_tree(data, meta, table, claim_page, [&](const LmdbValue& value) {
    if (value.offset + value.size > file_bytes)
      fail<CorruptError>("data.mdb is truncated to {} bytes", file_bytes);
    if (!value.has_own_pages) return;
    const uint64_t first = value.offset / meta.page_bytes();
    const uint64_t needed = lmdb::pages_for_value(value.size, meta.page_bytes());
    const bool free_list = table == lmdb::Table::free;
    // Reading a value's header costs a disk access, so only the headers of the root and of the free list are
    // read here. Any other value's header is checked when that value is erased.
    const bool read_header = free_list || value.key == RecordKey{};
    const uint64_t claimed = read_header ? lmdb::claimed_pages(data, meta, value) : needed;
    // LMDB may shorten a list of free pages and keep its room.
    lmdb::check_page(
        (free_list ? claimed >= needed : claimed == needed) && first + claimed <= meta.last_page + 1, first);
    ledger.claim(first, claimed);
  });
}

// Keeps running totals over ascending serials. It stores only the totals at the bounds of the ranges that it
// will be asked about, so its memory does not grow with the number of values.
template <class Add, class Subtract>
class Totals {
 public:
  explicit Totals(std::span<const uint64_t> bounds) : bounds_(bounds) {}

  void append(uint64_t serial, uint64_t amount) {
    while (before_bounds_.size() < bounds_.size() && bounds_[before_bounds_.size()] <= serial)
      before_bounds_.push_back(total_);
    total_ = Add()(total_, amount);
  }

  [[nodiscard]] uint64_t of(const SerialSet& set) const {
    uint64_t total = 0;
    for (const auto& [begin, end] : set.ranges) total = Add()(total, Subtract()(before(end), before(begin)));
    return total;
  }

 private:
  [[nodiscard]] uint64_t before(uint64_t bound) const {
    const size_t index = std::ranges::lower_bound(bounds_, bound) - bounds_.begin();
    return index < before_bounds_.size() ? before_bounds_[index] : total_;
  }

  std::span<const uint64_t> bounds_;
  std::vector<uint64_t> before_bounds_;
  uint64_t total_ = 0;
};

std::vector<uint64_t> range_bounds(const Root& root, const std::vector<CheckpointRecord>& checkpoints) {
  std::set<uint64_t> bounds;
  const auto add = [&](const SerialsByKind& held) {
    for (const SerialSet& set : held.sets) {
      for (const SerialSet::Range& range : set.ranges) bounds.insert({range.begin, range.end});
    }
  };
  add(root.holdings());
  for (const CheckpointRecord& record : checkpoints) add(record.holdings());
  return {bounds.begin(), bounds.end()};
}

using Digests = Totals<std::bit_xor<>, std::bit_xor<>>;
using Sums = Totals<std::plus<>, std::minus<>>;

Sums sum_sizes(const LmdbReader& reader, Kind kind, const SerialsByKind& held,
               std::span<const uint64_t> bounds, uint64_t (*amount)(uint64_t size)) {
  Sums sums(bounds);
  reader.scan(kind, held[kind], [&](const LmdbValue& value) {
    if (value.key.part == 0) sums.append(value.key.serial, amount(value.size));
    return true;
  });
  return sums;
}

// Only the values that have all their parts count towards the digests.
Digests digest_changes(const LmdbReader& reader, Kind kind, const SerialsByKind& held,
                       std::span<const uint64_t> bounds) {
  Digests digests(bounds);
  RecordKey last;
  reader.scan(kind, held[kind], [&](const LmdbValue& value) {
    const bool follows_entry = std::exchange(last, value.key) == RecordKey{kind, value.key.serial, 0};
    if (has_two_parts(kind) ? value.key.part == 1 && follows_entry : value.key.part == 0)
      digests.append(value.key.serial, HeldValues::digest_of(value.key.serial));
    return true;
  });
  return digests;
}

}  // namespace

Root newest_root(const LmdbReader& reader) {
  const File& data = reader.file();
  const lmdb::Meta& newest = reader.metas().newest;
  const lmdb::Meta& other = reader.metas().previous;
  lmdb::check_page(lmdb::last_freeing_transaction(data, newest) == newest.transaction, newest.page.number);
  Root root = reader.root();
  // The root's transaction number may be the larger one, since a file that `mdb_copy -c` made counts from 1
  // again.
  if (!format_1::root_lacks_transaction(root.transaction) && root.transaction < newest.transaction)
    fail<CorruptError>("data.mdb leads to the root of commit {}, but the last is {}", root.transaction,
                       newest.transaction);
  const auto earlier = unless_damaged([&] { return reader.previous().root().next_serial; });
  if (earlier && *earlier < root.next_serial) return root;

  const bool other_is_newer =
      earlier && other.last_page >= newest.last_page &&
      unless_damaged([&] { return lmdb::last_freeing_transaction(data, other); }) == newest.transaction + 1;
  // If a writer has committed meanwhile, the other meta page's tree may hold anything, and proves no damage.
  if (other_is_newer && LmdbReader(data).transaction() == newest.transaction)
    fail<CorruptError>("page {} of data.mdb is damaged, and hides the last commit", other.page.number);
  const uint64_t root_page = reader.locate({}).value_or(LmdbValue{}).offset / newest.page_bytes();
  lmdb::each_free_page(data, newest, [&](uint64_t page) {
    if (page == root_page) fail<CorruptError>("page {} of data.mdb is free, but the tree leads to it", page);
  });
  return root;
}

void check_pages(const LmdbReader& reader) {
  const lmdb::Meta& meta = reader.metas().newest;
  lmdb::check_page(meta.last_page >= lmdb::kMetaPages, meta.page.number);
  for (uint64_t begin = lmdb::kMetaPages; begin <= meta.last_page; begin += kPagesPerPass) {
    PageLedger ledger(begin, std::min(begin + kPagesPerPass, meta.last_page + 1));
    claim_tree(reader, lmdb::Table::main, ledger);
    claim_tree(reader, lmdb::Table::free, ledger);
    lmdb::each_free_page(reader.file(), meta, [&](uint64_t page) { ledger.claim(page, 1); });
    ledger.check_all_claimed();
  }
}

void check_holdings(const LmdbReader& reader, const Root& root) {
  const SerialsByKind held = reader.all_holdings(root);
  const std::vector<CheckpointRecord> checkpoints = reader.checkpoints(root);
  const std::vector<uint64_t> bounds = range_bounds(root, checkpoints);
  Digests salts(bounds);
  reader.scan_segments(held[Kind::segment], [&](const SegmentEntry& entry, const LmdbValue&) {
    check_interrupt();
    salts.append(entry.serial, entry.salt);
    return true;
  });
  const Sums log = sum_sizes(reader, Kind::log, held, bounds, log_cost);
  const Sums streams = sum_sizes(reader, Kind::streams, held, bounds, [](uint64_t) { return uint64_t{1}; });
  const Sums state =
      sum_sizes(reader, Kind::state, held, bounds, [](uint64_t size) { return size - kStateChunkOverhead; });
  std::vector<Digests> changes;
  changes.reserve(kChangeKinds.size());
  for (const Kind kind : kChangeKinds) changes.push_back(digest_changes(reader, kind, held, bounds));
  const auto check = [](bool whole, const char* what, const std::string& whose) {
    if (!whole) fail<CorruptError>("{}{} is incomplete", whose, what);
  };
  const auto check_version = [&](const Version& version, const std::string& whose) {
    check(salts.of(version.segments) == version.digest, "the table of segments", whose);
    check(log.of(version.log) == version.log_bytes, "the priority log", whose);
    check(streams.of(version.holdings()[Kind::streams]) == version.streams.size(),
          "the record of open episodes", whose);
    for (size_t i = 0; const HeldValues& values : version.changes.values)
      check(changes[i++].of(values.serials) == values.digest, "the record of updates and drops", whose);
  };
  check(reader.locate({Kind::schema, root.schema_serial}).has_value(), "the schema", "");
  check(root.metadata_serial == 0 || reader.locate({Kind::metadata, root.metadata_serial}),
        "the store's metadata", "");
  check_version(root.live, "");
  for (const CheckpointRecord& record : checkpoints) {
    const std::string whose = fmt::format("checkpoint {}: ", quote(record.name));
    check_version(record.version, whose);
    check(state.of(record.state) == record.state_bytes.value_or(0), "its state", whose);
  }
}

void check_before_writing(const LmdbReader& reader) {
  check_pages(reader);
  check_holdings(reader, newest_root(reader));
}

// An undamaged file can be short too: LMDB never writes a page that it frees in the transaction that
// allocated it.
void check_size(const LmdbReader& reader) {
  const lmdb::Meta& meta = reader.metas().newest;
  if (reader.file().size() >= (meta.last_page + 1) * meta.page_bytes()) return;
  const uint64_t file_pages = reader.file().size() / meta.page_bytes();
  uint64_t free_past_the_end = 0;
  lmdb::each_free_page(reader.file(), meta,
                       [&](uint64_t page) { free_past_the_end += page >= file_pages ? 1 : 0; });
  if (file_pages + free_past_the_end == meta.last_page + 1) return;
  const Uninterruptible caller_may_hold_locks;
  check_pages(reader);
}

void check_page_numbers(const File& data) {
  try_read_lmdb(data, [](const LmdbReader& reader) {
    check_pages(reader);
    return true;
  });
}

}  // namespace replaydb
