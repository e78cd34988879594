#pragma once

#include "fetch/fetcher.h"
#include "snapshot/snapshot.h"

namespace replaydb {

// One column of one step.
struct StoredValue {
  const std::byte* bytes = nullptr;  // the value, or its frame references; null if the step lacks it
  const Segment* blob = nullptr;     // if that has the frames, and not the step's segment
};

// Finds what updates have given the steps of one snapshot, and checks it. One per thread.
class UpdateReader {
 public:
  explicit UpdateReader(Fetcher& fetcher) : fetcher_(fetcher) {}

  // The snapshot must outlive all that is read from it. Null lets go of the last one.
  void use(const Snapshot* snapshot);

  // Plans what find() will read of an overlay.
  void want(const ColumnSpec& column, uint64_t seq);
  // No bytes if the step has no update. They last until the next call.
  StoredValue find(const ColumnSpec& column, uint64_t seq, uint64_t id);
  // Likewise, but as the journal or an overlay has it.
  const std::byte* committed_cell(const ColumnSpec& column, uint64_t seq);

 private:
  struct PackPlace {
    uint64_t serial = 0;
    uint64_t file_offset = 0;
  };

  [[nodiscard]] std::optional<Piece> line_of(const ColumnSpec& column, uint64_t seq) const;
  ByteSpan read_blob(const BlobCell& cell);
  StoredValue open_blob(const ColumnSpec& column, ByteSpan blob);

  Fetcher& fetcher_;
  const Snapshot* snapshot_ = nullptr;
  ReadBuffer line_;
  std::array<PackPlace, 256> packs_{};  // guesses, which a checksum confirms
  Bytes blob_bytes_;
  Segment blob_;
};

}  // namespace replaydb
