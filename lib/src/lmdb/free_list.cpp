#include "lmdb/free_list.h"

#include "base/waiting.h"
#include "lmdb/audit.h"

namespace replaydb {
namespace {

// These are upper bounds on the tree pages that LMDB copies for one change, and for the commit itself.
constexpr uint64_t kTreePagesPerChange = 8;
constexpr uint64_t kTreePagesPerCommit = 64;

uint64_t meta_page_sum(const LmdbReader& reader) { return hash64(bytes_of(reader.metas().newest)); }

// When LMDB deletes a large record, it frees as many pages as that record's header claims.
FreeListSums::Record sum_record(const LmdbReader& reader, const LmdbValue& record, ByteSpan list) {
  const uint64_t pages =
      record.has_own_pages ? lmdb::claimed_pages(reader.file(), reader.metas().newest, record) : 0;
  const std::array parts = {record.key.serial, pages, hash64(list)};
  return {record.key.serial, hash64(std::as_bytes(std::span(parts)))};
}

// Returns the checksums of the records of the transactions in [begin, end).
FreeListSums sum_records(const LmdbReader& reader, uint64_t begin = 0, uint64_t end = UINT64_MAX) {
  FreeListSums sums{meta_page_sum(reader), 0, {}};
  lmdb::audit_free_records(
      reader.file(), reader.metas().newest, begin, [&](const LmdbValue& record, uint64_t) {
        if (record.key.serial >= end) return false;
        const FreeListSums::Record summed = sum_record(reader, record, reader.read(record));
        sums.all_records ^= summed.sum;
        if (sums.oldest.size() < FreeListSums::kMaxRecords) sums.oldest.push_back(summed);
        return true;
      });
  return sums;
}

// A list is a count, and then that many page numbers in descending order.
void count_runs(ByteSpan list, std::map<uint64_t, uint64_t>& runs_by_length) {
  const auto page = [&](uint64_t i) { return load<uint64_t>(&list[8 * i]); };
  const uint64_t count = list.size() < 8 ? 0 : std::min<uint64_t>(page(0), list.size() / 8 - 1);
  for (uint64_t i = 1, length = 1; i <= count; ++i, ++length) {
    if (i == count || page(i + 1) + 1 != page(i)) ++runs_by_length[std::exchange(length, 0)];
  }
}

}  // namespace

void FreeListCheck::trust(const LmdbReader& reader) {
  sums_ = sum_records(reader);
  shared_.set_free_list_sums(sums_);
}

void FreeListCheck::audit() {
  const Uninterruptible caller_may_hold_locks;
  check_pages(*reader_);
  trust(*reader_);
  progress_.all_sound = true;
}

void FreeListCheck::begin(const File& data) {
  const LmdbReader& reader = reader_.emplace(data);
  progress_ = {};
  if (sums_.meta_page != meta_page_sum(reader)) sums_ = shared_.free_list_sums().value_or(FreeListSums{});
  if (sums_.meta_page != meta_page_sum(reader)) audit();
  // The commit puts its own record in the last leaf.
  lmdb::audit_free_records(data, reader.metas().newest, reader.transaction(),
                           [](const LmdbValue&, uint64_t) { return false; });
  expect_allocation(1, kTreePagesPerCommit);
}

void FreeListCheck::before_put(uint64_t value_bytes) {
  const uint64_t pages = lmdb::pages_for_value(value_bytes, reader_->metas().newest.page_bytes());
  expect_allocation(pages, pages + kTreePagesPerChange);
}

// The commit's own record lists the freed pages, and needs a run of pages too.
void FreeListCheck::before_erase(uint64_t value_bytes) {
  const uint64_t page_bytes = reader_->metas().newest.page_bytes();
  const uint64_t freed = lmdb::pages_for_value(value_bytes, page_bytes) + kTreePagesPerChange;
  progress_.freed_pages += freed;
  expect_allocation(lmdb::pages_for_value(8 * (progress_.freed_pages + kTreePagesPerCommit), page_bytes),
                    lmdb::pages_for_value(8 * freed, page_bytes) + kTreePagesPerChange);
}

void FreeListCheck::expect_allocation(uint64_t run_pages, uint64_t pages) {
  progress_.longest_allocation = std::max(progress_.longest_allocation, run_pages);
  progress_.allocated_pages += pages;
  if (!progress_.reached_end && !has_checked_enough()) check_more_records();
}

// LMDB reads another record only when no run is long enough, and allocates from the start of a run. A run of
// 100 pages thus serves allocations of up to 30 pages each, until they add up to 71.
bool FreeListCheck::has_checked_enough() const {
  const uint64_t longest = progress_.longest_allocation;
  uint64_t usable = 0;
  for (auto run = progress_.runs_by_length.lower_bound(longest); run != progress_.runs_by_length.end(); ++run)
    usable += (run->first - longest + 1) * run->second;
  return usable >= progress_.allocated_pages;
}

void FreeListCheck::check_more_records() {
  std::optional<uint64_t> last_leaf;
  const auto visit = [&](const LmdbValue& record, uint64_t leaf) {
    // When LMDB deletes the records that it has used, it may move nodes out of the next leaf.
    if (last_leaf) return leaf == *last_leaf;
    check_record(record);
    if (has_checked_enough()) last_leaf = leaf;
    return true;
  };
  lmdb::audit_free_records(reader_->file(), reader_->metas().newest, progress_.end_transaction, visit);
  progress_.reached_end = !last_leaf;
}

void FreeListCheck::check_record(const LmdbValue& record) {
  const Bytes list = reader_->read(record);
  const FreeListSums::Record found = sum_record(*reader_, record, list);
  const uint64_t index = progress_.records++;
  if (!progress_.all_sound && index < sums_.oldest.size()) {
    if (found.sum != sums_.oldest[index].sum) audit();
  } else if (!progress_.all_sound) {
    if (sum_records(*reader_).all_records != sums_.all_records) audit();
    progress_.all_sound = true;
  }
  progress_.end_transaction = found.transaction + 1;
  progress_.sum ^= found.sum;
  count_runs(list, progress_.runs_by_length);
}

// The commit has rewritten some of the checked records, and added one at the end.
FreeListSums FreeListCheck::sums_after_commit(const LmdbReader& reader) const {
  if (progress_.reached_end || progress_.all_sound) return sum_records(reader);
  FreeListSums sums = sum_records(reader, 0, progress_.end_transaction);
  const FreeListSums added = sum_records(reader, reader.transaction());
  sums.all_records ^= sums_.all_records ^ progress_.sum ^ added.all_records;
  uint64_t unlisted = sums_.all_records;
  for (const FreeListSums::Record& record : sums_.oldest) {
    unlisted ^= record.sum;
    if (record.transaction >= progress_.end_transaction) sums.oldest.push_back(record);
  }
  if (unlisted == 0) sums.oldest.insert(sums.oldest.end(), added.oldest.begin(), added.oldest.end());
  sums.oldest.resize(std::min(sums.oldest.size(), FreeListSums::kMaxRecords));
  return sums;
}

void FreeListCheck::after_commit() noexcept {
  try {
    sums_ = sums_after_commit(LmdbReader(reader_->file()));
    shared_.set_free_list_sums(sums_);
  } catch (const std::exception&) {
    return;  // the commit stands; the next commit finds no checksums and audits the file
  }
}

}  // namespace replaydb
