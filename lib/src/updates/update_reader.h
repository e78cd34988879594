#pragma once

#include "fetch/fetcher.h"
#include "updates/changes.h"

namespace replaydb {

// The tiles of an updated value, which refer to nothing outside the blob.
struct BlobTiles {
  uint64_t address = 0;  // of the first tile, in the numbering of the value's frame references
  ByteSpan bytes;
};

// One column of one step.
struct StoredValue {
  const std::byte* bytes = nullptr;  // the value, or its frame references; null if the step lacks it
  const BlobTiles* blob = nullptr;   // set if the frames are in an update, and not in a segment
};

struct StoredPack {
  PackEntry entry;
  uint64_t file_offset = 0;
  std::vector<PackRow> rows{};  // without the damaged ones
};
// Returns nothing if the version does not hold the pack. Any thread may call this.
std::optional<StoredPack> read_pack(const CommittedChanges& changes, uint64_t serial);

// Finds the committed updates of one version's steps, and verifies their checksums. It owns the buffers that
// its results point into. Each thread has its own UpdateReader.
class UpdateReader {
 public:
  explicit UpdateReader(Fetcher& fetcher) : fetcher_(fetcher) {}

  // Switches to `changes`, which must outlive all that is read from them. Null detaches the reader.
  void use(const CommittedChanges* changes);
  [[nodiscard]] const CommittedChanges& changes() const { return *changes_; }

  // Adds the overlay line that find() will read to the Fetcher's plan.
  void want(const ColumnSpec& column, uint64_t seq);
  // Returns the step's updated value, whose `bytes` are null if there is no update. The result lasts until
  // the next call.
  StoredValue find(const ColumnSpec& column, uint64_t seq);
  // Like find(), for an update that is in RAM already. For a column with frames, `value` is a blob.
  StoredValue open(const ColumnSpec& column, ByteSpan value);
  // The step's cell in the journal or in an overlay, or null.
  const std::byte* find_cell(const ColumnSpec& column, uint64_t seq);
  // Returns nothing if the column has no packs, if the step has no update of it, or if the cell is damaged.
  std::optional<BlobCell> find_blob_cell(const ColumnSpec& column, uint64_t seq);

 private:
  struct PackPlace {
    uint64_t serial = 0;
    uint64_t file_offset = 0;
  };

  [[nodiscard]] std::optional<Piece> line_of(const ColumnSpec& column, uint64_t seq) const;
  ByteSpan read_blob(const BlobCell& cell);

  Fetcher& fetcher_;
  const CommittedChanges* changes_ = nullptr;
  ReadBuffer line_;
  std::array<PackPlace, 256> packs_{};  // cached offsets of packs; a blob's checksum confirms them
  Bytes blob_bytes_;
  BlobTiles blob_;
};

}  // namespace replaydb
