#pragma once

#include <set>

#include "lmdb/lmdb_reader.h"

// Searches every page of a damaged data file for values, without trusting LMDB's tree. Free pages hold
// earlier copies of tree pages, so a value is often found several times. Only the repair calls this, from one
// thread.
namespace replaydb {

// Says how a value was found: through the tree of one of the last two commits, or only by searching the
// pages. The order matters: a root record with a greater Reach is more likely to be the newest.
enum class Reach : uint8_t { previous_commit, search, last_commit };

// A record whose checksum holds, possibly after a flipped bit or byte has been corrected.
struct FoundRecord : FoundValue {
  uint64_t checksum = 0;
  Reach reach = Reach::search;

  [[nodiscard]] Bytes read(const File& data) const {
    return mended.empty() ? data.read(offset, size) : mended;
  }
};

struct FileScan {
  std::map<RecordKey, std::vector<FoundRecord>> records;  // greatest Reach first
  // By serial: the offsets at which tree pages say that a segment's bytes lie.
  std::multimap<uint64_t, std::pair<uint64_t, Reach>> places;
  // The offset of each value on overflow pages whose header is valid.
  std::vector<uint64_t> large_values;
  // Serials that some leaf page skips between two adjacent keys. They were therefore deleted at some time.
  std::map<Kind, SerialSet> passed_over;
  std::set<uint64_t> freed_values;  // those of `large_values` in the last commit's free list
};

FileScan search_file(const File& data);

}  // namespace replaydb
