#pragma once

#include <map>

#include "lmdb/lmdb_reader.h"

namespace replaydb {

// Checksums of LMDB's free list, as one commit left it. The list has a record for each transaction that freed
// pages, and LMDB uses the oldest first.
struct FreeListSums {
  static constexpr size_t kMaxRecords = 500;
  static constexpr size_t kMaxBytes = 32 + 16 * kMaxRecords;  // when encoded

  struct Record {
    uint64_t transaction = 0;
    uint64_t sum = 0;
    void fields(auto& io) { io(transaction, sum); }
  };

  uint64_t meta_page = 0;
  uint64_t all_records = 0;    // the XOR of the checksums of all records
  std::vector<Record> oldest;  // the first records of the list, or all of them
  void fields(auto& io) { io(meta_page, all_records, oldest); }
};

// LMDB trusts its free list, so one wrong bit there would make a commit overwrite steps. A FreeListCheck
// verifies the part of the list that a transaction can reach, before LMDB reads that part. It throws
// CorruptError, but only once an audit of the whole file has confirmed the damage. Only the thread that holds
// the commit lock may call it.
class FreeListCheck {
 public:
  // The next commit may be another handle's, so the checksums are also kept where all handles can read them.
  struct SharedSums {
    virtual ~SharedSums() = default;
    [[nodiscard]] virtual std::optional<FreeListSums> free_list_sums() const = 0;
    virtual void set_free_list_sums(const FreeListSums& sums) const = 0;
  };

  explicit FreeListCheck(const SharedSums& shared) : shared_(shared) {}

  // Computes and shares the checksums of a file that has just passed check_pages().
  void trust(const LmdbReader& reader);

  // These calls accompany one transaction. `data` must stay open until the transaction ends.
  void begin(const File& data);
  void before_put(uint64_t value_bytes);
  void before_erase(uint64_t value_bytes);
  void after_commit() noexcept;

 private:
  void expect_allocation(uint64_t run_pages, uint64_t pages);
  [[nodiscard]] bool has_checked_enough() const;
  void check_more_records();
  void check_record(const LmdbValue& record);
  [[nodiscard]] FreeListSums sums_after_commit(const LmdbReader& reader) const;
  void audit();

  const SharedSums& shared_;
  FreeListSums sums_;

  struct Progress {
    uint64_t longest_allocation = 1;  // in pages
    uint64_t allocated_pages = 0;
    uint64_t freed_pages = 0;
    // The records of the transactions before `end_transaction` have been checked. The next members have their
    // count, the XOR of their checksums, and the runs of pages that they list.
    uint64_t end_transaction = 0;
    uint64_t records = 0;
    uint64_t sum = 0;
    std::map<uint64_t, uint64_t> runs_by_length;
    bool reached_end = false;
    bool all_sound = false;  // the whole list has been checked, though its runs have not been counted
  };
  std::optional<LmdbReader> reader_;
  Progress progress_;
};

}  // namespace replaydb
