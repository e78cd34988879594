#pragma once

#include "remote/messages.h"
#include "replaydb/store.h"

namespace replaydb {

struct EncodedUpdate {
  Bytes bytes;
  bool is_schema = false;  // if so, `bytes` is no update but a schema that the shards must agree to first
};

// Checks an update as a store does, and encodes it for the shard that has this schema. It leaves out the
// values of negative ids. Any thread may call it.
EncodedUpdate encode_update(ByteSpan schema, const Options& options, const UpdateRequest& request);

}  // namespace replaydb
