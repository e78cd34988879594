#pragma once

#include "format/segment_format.h"
#include "schema/schema.h"

namespace replaydb {

// Ids and heap addresses that the root has set aside for one writer. Plain data, which the Appender owns.
struct Reservation {
  uint64_t next_id = 0;
  uint64_t end_id = 0;
  uint64_t next_address = 0;
  uint64_t end_address = 0;

  [[nodiscard]] bool used_up() const { return next_id == end_id || lacks_addresses(); }
  [[nodiscard]] bool lacks_addresses() const { return end_address - next_address < 2 * kMaxStepBytes; }

  [[nodiscard]] Reservation renewed(Root& root) const {
    constexpr uint64_t kAddressBlock = uint64_t{1} << 36;
    constexpr uint64_t kEndAddress = uint64_t{1} << 59;  // the blobs' addresses begin there
    const auto used_up = [](const char* what) {
      fail<Error>("the store has used up its {}; `replaydb merge` makes a new one of it", what);
    };
    Reservation more = *this;
    if (next_id == end_id) {
      more.next_id = root.next_id;
      more.end_id = root.next_id = round_up(root.next_id + 1, uint64_t{1} << kIdBlockBits);
      if (more.end_id >= kNoId) used_up("ids");
    }
    if (lacks_addresses()) {
      if (root.next_address > kEndAddress - kAddressBlock) used_up("addresses");
      if (root.next_address != end_address) more.next_address = root.next_address;
      more.end_address = root.next_address += kAddressBlock;
    }
    return more;
  }

  // Returns the unused ids and addresses to the root, so that a lone writer's ids have no gaps. That is
  // impossible once another writer has reserved more.
  void give_back(Root& root) const {
    if (root.next_id == end_id) root.next_id = next_id;
    if (root.next_address == end_address) root.next_address = next_address;
  }
};

}  // namespace replaydb
