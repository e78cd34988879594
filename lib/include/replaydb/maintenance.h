#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "replaydb/error.h"
#include "replaydb/store.h"

// Whole-store operations, which any thread may call. Each works within a fixed amount of memory and is safe
// to kill. Those that change a store throw BusyError beside a live writer, even a writer in this process.
namespace replaydb {

using Progress = std::function<void(uint64_t done, uint64_t total)>;

struct FieldInfo {
  Field field;
  Shape sampled_shape;  // after grayscale and resize
  uint64_t raw_bytes = 0;
  uint64_t stored_bytes = 0;  // a frame counts for the first field that has it, and next_X's for X
  std::vector<std::string>
      codecs{};  // of those bytes: "raw", "lz4", "patch", "picture", "jpeg", "video" or "format 1"
};

struct CheckpointInfo {
  Checkpoint checkpoint;
  uint64_t stored_bytes = 0;
  uint64_t extra_bytes = 0;  // the stored bytes that the live store does not share
};

// A handle that has added or sampled. The counts are since it was opened.
struct Attachment {
  int64_t pid = 0;
  bool writer = false;
  uint64_t added = 0;
  uint64_t sampled = 0;
  uint64_t cache_hits = 0;
  uint64_t cache_misses = 0;
  uint64_t memory_bytes = 0;  // how much of its memory budget is in use
  double wait_seconds = 0;
};

struct Info {
  int format = 0;
  Stats stats;
  std::optional<uint64_t> capacity;
  std::optional<uint64_t> max_disk;
  std::optional<double> priority_alpha;
  std::optional<double> priority_eps;
  std::vector<FieldInfo> fields;
  std::vector<CheckpointInfo> checkpoints;
  std::vector<int64_t> writers;  // process ids
  std::vector<Attachment> attached;
  std::optional<std::string> metadata{};  // as Store::metadata() gives it; absent if it is damaged
};

// Describes a store without reading any steps. With `checkpoint`, the steps and the fields are that
// checkpoint's.
Info info(const std::filesystem::path& path, const std::optional<std::string>& checkpoint = {});

// A step is dropped if any rule selects it. What checkpoints hold stays on disk.
struct PruneOptions {
  std::optional<uint64_t> keep_last{};
  std::optional<double> older_than{};  // seconds
  std::optional<uint64_t> max_size{};  // of live bytes
  // These two rules drop whole episodes, and spare open episodes. They rewrite the store, which needs room
  // for a copy.
  std::optional<double> return_below{};
  std::optional<uint64_t> shorter_than{};
  bool dry_run = false;
  Progress progress{};
  // Episodes to drop, each named by the id of any of its steps.
  std::optional<std::vector<int64_t>> episodes{};
};

struct PruneResult {
  uint64_t steps_dropped = 0;
  uint64_t steps_kept = 0;
  uint64_t episodes_dropped = 0;  // by return_below, shorter_than and episodes
};

PruneResult prune(const std::filesystem::path& path, const PruneOptions& options);

struct CompactResult {
  uint64_t bytes_before = 0;
  uint64_t bytes_after = 0;
};

// Gives free space back to the file system. In a store without checkpoints, it also frees the space of
// dropped steps and of replaced values. It needs room for a copy of what is kept.
CompactResult compact(const std::filesystem::path& path, const Progress& progress = {});

struct VerifyOptions {
  bool full = true;      // every checksum; otherwise only the records and a step of each segment
  bool repair = false;   // drops what is damaged; implies `full`
  bool dry_run = false;  // with `repair`: reports, and changes nothing
  Progress progress{};
};

struct VerifyResult {
  std::vector<std::string> problems;  // empty for a sound store; the first hundred
  uint64_t steps_checked = 0;
  uint64_t steps_damaged = 0;                    // live steps only; a repair drops them
  std::vector<std::string> checkpoints_damaged;  // a repair drops or renames them
  bool repaired = false;
};

VerifyResult verify(const std::filesystem::path& path, const VerifyOptions& options = {});

struct CopyOptions {
  // Copies only this checkpoint, which also becomes the copy's live contents.
  std::optional<std::string> checkpoint{};
  Progress progress{};
  bool overwrite = false;  // also replaces a copy that has something which the source never had
};

// The destination is a copy that has something which the source never had, and `overwrite` was not given.
struct OverwriteError : ExistsError {
  using ExistsError::ExistsError;
};

struct CopyResult {
  uint64_t steps = 0;
  uint64_t bytes_copied = 0;
  uint64_t bytes_reused = 0;
};

// Makes a consistent copy, even of a store that is being written. `destination` is new, empty, or a copy of
// an earlier state that nobody has written to since. In the last case, only what is new is copied. The
// destination's file system need not support locks.
CopyResult copy(const std::filesystem::path& source, const std::filesystem::path& destination,
                const CopyOptions& options = {});

struct MergeOptions {
  std::optional<uint64_t> capacity{};  // by default, no limit
  Progress progress{};
  // New declarations: `video`, `jpeg`, `resize`, a wider `dtype` or a `role`. Pictures are encoded on all
  // cores.
  std::vector<Field> fields{};
};

struct MergeResult {
  uint64_t steps = 0;
  // The dotted names of the metadata keys that the sources do not agree on, sorted; up to 1 MiB of names.
  std::vector<std::string> metadata_left_out{};

  operator uint64_t() const { return steps; }  // for programs that take the result as a count
};

// Returns a declaration like `losses` for each field of these stores that seems to hold a camera's pictures.
// Actions and masks are left out. Depth, and pictures of more than 8 bits, get no `video` or `jpeg`.
std::vector<Field> declare_cameras(const std::vector<std::filesystem::path>& sources, const Field& losses);

// Creates a store of the sources' live steps, one source after the other, with the metadata that all share.
MergeResult merge(const std::vector<std::filesystem::path>& sources, const std::filesystem::path& destination,
                  const MergeOptions& options = {});

}  // namespace replaydb
