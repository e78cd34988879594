#pragma once

#include "fetch/fetcher.h"
#include "updates/changes.h"

namespace replaydb {

// The tiles of an updated value, which refer to nothing outside the blob.
struct BlobTiles {
  uint64_t address = 0;  // of the first tile, as the value's frame references have it
  ByteSpan bytes;
};

// One column of one step.
struct StoredValue {
  const std::byte* bytes = nullptr;  // the value, or its frame references; null if the step lacks it
  const BlobTiles* blob = nullptr;   // if an update has the frames, and not the step's segment
};

struct StoredPack {
  PackEntry entry;
  uint64_t file_offset = 0;
  std::vector<PackRow> rows{};  // without the damaged ones
};
// Nothing if the version does not hold that pack. Any thread may call it.
std::optional<StoredPack> read_pack(const CommittedChanges& changes, uint64_t serial);

// Finds the committed updates of one version's steps, and checks them. One per thread.
class UpdateReader {
 public:
  explicit UpdateReader(Fetcher& fetcher) : fetcher_(fetcher) {}

  // The changes must outlive all that is read from them. Null lets go of the last ones.
  void use(const CommittedChanges* changes);
  [[nodiscard]] const CommittedChanges& changes() const { return *changes_; }

  // Plans what find() will read of an overlay.
  void want(const ColumnSpec& column, uint64_t seq);
  // The step's updated value, with no bytes if it has none. The result lasts until the next call.
  StoredValue find(const ColumnSpec& column, uint64_t seq);
  // The same for a value that is in RAM already. For a column with frames, `value` is a blob.
  StoredValue open(const ColumnSpec& column, ByteSpan value);
  // The step's cell in the journal or in an overlay, or null.
  const std::byte* find_cell(const ColumnSpec& column, uint64_t seq);
  // Nothing if the column has no frames, if the step has no update of it, or if the cell is damaged.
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
  std::array<PackPlace, 256> packs_{};  // guesses, which a checksum confirms
  Bytes blob_bytes_;
  BlobTiles blob_;
};

}  // namespace replaydb
