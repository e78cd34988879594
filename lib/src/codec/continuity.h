#pragma once

#include "codec/frame_encoder.h"

namespace replaydb {

// Tells whether a step goes on from the one before it: each of its X must be that step's next_X. It owns only
// a buffer. One thread at a time.
class ContinuityCheck {
 public:
  // `frames` is the stream's memory just after the step was encoded, and `open` whether its episode was.
  // `successors` has a fingerprint of each next_X of the step before, and gets those of this step.
  bool continues(const Schema& schema, std::span<const ColumnBytes> step, const FrameMemory& frames,
                 bool open, std::vector<uint64_t>& successors);

 private:
  uint64_t fingerprint(const ColumnSpec& column, std::optional<DType> compared_as, const FrameMemory& frames,
                       const ColumnBytes& value);

  Bytes compared_;
};

}  // namespace replaydb
