#pragma once

#include "fetch/fetcher.h"
#include "snapshot/read_view.h"

namespace replaydb {

// One leaf of one step.
struct StoredValue {
  const std::byte* bytes = nullptr;  // the value, or its frame references; null if the step lacks it
  const Segment* blob = nullptr;     // if that has the frames, and not the step's segment
};

// Finds what updates have given the steps of one view, and checks it. One per thread.
class UpdateReader {
 public:
  explicit UpdateReader(Fetcher& fetcher) : fetcher_(fetcher) {}

  // The view must outlive all that is read from it. Null lets go of the last one.
  void use(const ReadView* view);

  // Plans what find() will read of a sheet.
  void want(const Leaf& leaf, uint64_t seq);
  // No bytes if the step has no update. They last until the next call.
  StoredValue find(const Leaf& leaf, uint64_t seq, uint64_t id);
  // Likewise, but as the journal or a sheet has it.
  const std::byte* committed_cell(const Leaf& leaf, uint64_t seq);

 private:
  struct PackPlace {
    uint64_t serial = 0;
    uint64_t file_offset = 0;
  };

  [[nodiscard]] std::optional<Piece> line_of(const Leaf& leaf, uint64_t seq) const;
  ByteSpan read_blob(const BlobCell& cell);
  StoredValue open_blob(const Leaf& leaf, ByteSpan blob);

  Fetcher& fetcher_;
  const ReadView* view_ = nullptr;
  ReadBuffer line_;
  std::array<PackPlace, 256> packs_{};  // guesses, which a checksum confirms
  Bytes blob_bytes_;
  Segment blob_;
};

}  // namespace replaydb
