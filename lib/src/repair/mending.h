#pragma once

#include <optional>

#include "format/records.h"

// Corrects a record or its key by trial when very little is wrong. The 64-bit checksum tells the right guess
// from the million others. Only the repair calls this, from one thread.
namespace replaydb {

bool checksum_holds(ByteSpan record);

// Corrects records. The work grows with the square of a record's size, so a RecordCorrector gives up on large
// records after a few failures.
class RecordCorrector {
 public:
  // Corrects one flipped bit in up to 128 KiB, or one wrong byte in up to 4 KiB. Returns whether it
  // succeeded.
  bool mend(Bytes& record);

 private:
  int large_failures_ = 0;
};

// Returns a key under which this valid record could have been stored: `key` itself, or else a key that
// differs from it in one bit.
std::optional<RecordKey> fitting_key(RecordKey::Encoded key, ByteSpan record);

}  // namespace replaydb
