#pragma once

#include "base/pages.h"
#include "gather/row_group.h"
#include "gather/worker_group.h"

namespace replaydb {

// What a draw leaves for another process to decode. For each of `columns`, the batch has frame references in
// place of values: an array of bytes, with one axis after the leading axes.
struct Undecoded {
  TileSet tiles;
  std::map<std::string, ColumnSpec> columns{};
};

struct ValuesTooLong : std::exception {};

// Builds the arrays of a batch from steps named by seq, in the snapshot that the worker group uses. One
// caller at a time.
class Gatherer {
 public:
  struct Outputs {
    int64_t* ids = nullptr;  // may be the seqs themselves
    bool* is_first = nullptr;
    int64_t* streams = nullptr;
    bool must_decode = false;  // decode despite leave_undecoded(), since the caller needs the values
    // If the variable-length values need more room, gather() reads only their lengths, and throws
    // ValuesTooLong.
    size_t most_variable_bytes = SIZE_MAX;

    // Outputs that point into whichever of these arrays the batch has.
    static Outputs of(const Batch& batch) {
      return {reinterpret_cast<int64_t*>(batch.ids.data.get()),
              reinterpret_cast<bool*>(batch.is_first.data.get()),
              reinterpret_cast<int64_t*>(batch.streams.data.get())};
    }
  };

  Gatherer(WorkerGroup& worker_group, const ArrayPool& arrays)
      : worker_group_(worker_group), arrays_(arrays) {}

  // From now on, tiles are collected in `undecoded` and not decoded. Null turns decoding on again.
  void leave_undecoded(Undecoded* undecoded) { undecoded_ = undecoded; }

  // From now on, columns are resized as `plan` says, which must stay alive. Null turns resizing off again.
  void resize_by(const ResizePlan* plan) { resize_plan_ = plan; }

  // Returns a batch column for each schema column in `columns`. Each has the leading axes `lead`, whose
  // product is the number of steps.
  std::vector<Column> gather(Steps steps, const Shape& lead, std::span<const size_t> columns,
                             Outputs outputs);

 private:
  struct Target {
    const ColumnSpec* column;
    std::byte* values;
    size_t stride;
    int64_t* lengths;
    bool* present;
    const int64_t* starts;  // of packed texts, which have no stride
    const ResizedColumn* resized;
  };
  struct PlainTarget {  // a column that every step has, and that is neither updated nor resized
    const ColumnSpec* column;
    std::byte* values;
  };

  [[nodiscard]] WorkerGroup::Work work_for(size_t steps, size_t bytes_each) const;
  size_t measure(Steps steps, const Shape& lead, std::span<const size_t> columns,
                 std::span<Column> batch_columns);
  void allocate(const Shape& lead, std::span<const size_t> columns, std::span<Column> batch_columns);
  void gather_slice(Worker& worker, Steps steps, size_t begin, size_t end, Outputs outputs) const;
  void copy_column(const Target& target, size_t index, StoredValue value, const SegmentRef& owner,
                   FrameQueue& frames) const;

  WorkerGroup& worker_group_;
  const ArrayPool& arrays_;
  Undecoded* undecoded_ = nullptr;
  const ResizePlan* resize_plan_ = nullptr;
  size_t resize_buffer_bytes_ = 0;  // for each thread of the current call
  TileSet* tile_set_ = nullptr;     // set if the current call does not decode
  std::vector<Target> targets_;
  std::vector<PlainTarget> row_targets_;   // one memcpy from the row
  std::vector<PlainTarget> tile_targets_;  // for RawTiles
  std::vector<const ColumnSpec*> updated_;
};

// Throws std::invalid_argument if a batch of `steps` steps would be larger than the job's memory limit.
void check_batch_fits(const Schema& schema, std::span<const size_t> columns, const ResizePlan& resize_plan,
                      uint64_t steps);

}  // namespace replaydb
