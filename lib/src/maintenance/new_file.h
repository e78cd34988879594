#pragma once

#include <unordered_map>

#include "codec/frame_encoder.h"
#include "maintenance/view.h"
#include "write/segment_builder.h"

namespace replaydb {

// A data file that is built beside the store's own, and replaces it whole or not at all.
class NewFile {
 public:
  NewFile(const Path& directory, const Root& root);
  ~NewFile();
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;

  // From a file that nobody is writing.
  void copy_values(const File& source, const Holdings& held, const Progress& progress = {});
  void publish();

 private:
  Path directory_;
  File file_;
  Pins pins_;

 public:
  Edit edit;
};

// What the root and its checkpoints hold.
Holdings all_holdings(const Snapshot& snapshot, const Root& root);

// Encodes steps anew as the live version of a NewFile, keeping their ids, streams, times and masses.
class Rewriter : private HeapSink {
 public:
  Rewriter(Edit& edit, std::shared_ptr<const Schema> schema);

  // Takes the steps that `keep` wants; it is told what was decided for the stream's previous step, if that is
  // known. A step that cannot be read is left out with `skip_damaged`.
  struct Options {
    std::function<bool(Place, const RowHeader&, std::optional<bool> kept_previous)> keep{};
    uint64_t id_offset = 0;
    bool skip_damaged = false;
    const MassTree* masses = nullptr;
    Progress progress{};
  };
  void add(View& source, const Options& options);
  void finish();

 private:
  struct Chain {
    FrameMemory frames;
    bool kept = false;
  };

  [[nodiscard]] uint64_t next_address() const override { return edit_.root.next_address; }
  void append_tile(ByteSpan tile, size_t leaf) override;
  void append(std::span<const LeafBytes> step, RowHeader header, Chain& chain);
  Draft& open_draft();
  void write_draft();

  Edit& edit_;
  std::shared_ptr<const Schema> schema_;
  PagePool draft_pages_{5 * kMiB, Pages::Use::handle};  // keeps one draft's
  std::unique_ptr<Draft> draft_;
  std::vector<SegmentEntry> entries_;
  uint64_t frame_memory_bytes_ = 0;
  FrameEncoder encoder_;
  Bytes row_;
  SegmentImage image_;
};

// Replaces the store by one with the live steps that the options keep. The caller has SoleAccess.
void rewrite_store(View& view, Root root, const Rewriter::Options& options);

}  // namespace replaydb
