#pragma once

#include <optional>

#include "format/records.h"

// Puts a record or its key right when very little is wrong. A 64-bit checksum tells the right guess from
// the million others.
namespace replaydb {

bool checksum_holds(ByteSpan record);

// The work grows with the square of a record's size, so one Mender gives up on large ones after a few
// failures.
class Mender {
 public:
  // Finds one flipped bit in up to 128 KiB, or one wrong byte in up to 4 KiB. Returns whether it did.
  bool mend(Bytes& record);

 private:
  int large_failures_ = 0;
};

// The key, or one that differs in a bit, under which this sound record could have been stored.
std::optional<RecordKey> fitting_key(RecordKey::Encoded key, ByteSpan record);

}  // namespace replaydb
