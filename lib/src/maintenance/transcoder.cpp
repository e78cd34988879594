#include "maintenance/transcoder.h"

#include <numeric>

#include "platform/job_limits.h"

namespace replaydb {
namespace {

// A slice that starts in the middle of a stream needs new key frames, so it should be long. Its length
// follows from the steps' size so far, and one that reaches twice the intended bytes leaves its other steps
// to the caller.
constexpr size_t kSliceBytes = 4 * kMiB;
constexpr size_t kFirstSliceSteps = 64;
constexpr size_t kLongestSlice = 4096;
constexpr int64_t kSliceKeyBytes = 8 * kMiB;
constexpr uint64_t kAllSlicesBytes = 1024 * kMiB;

constexpr uint64_t kCarriedBytes = 16 * kMiB;

// Each run of steps that share key tiles has addresses of its own. The writer tells tiles apart by their
// addresses, so these lie above a store's and below a blob's.
constexpr uint64_t kFirstRunAddress = uint64_t{1} << 58;
constexpr uint64_t kRunAddresses = 4 * kMaxStepBytes;
constexpr uint64_t kRunsWithOwnAddresses = kFirstRunAddress / kRunAddresses;

}  // namespace

// One core's share of a window.
class Transcoder::Slice : private HeapSink {
 public:
  Slice(Transcoder& owner, Cache& cache, const Snapshot& source, const Schema& destination)
      : owner_(owner),
        schema_(destination),
        columns_(owner.columns_),
        reader_(cache),
        copiers_(column_copiers(*source.schema(), destination)),
        step_(destination.columns.size()),
        row_(destination.row_bytes) {
    reader_.use(source);
  }

  // Fills the items of `frames` that belong to these steps of the window.
  void encode(std::span<const RowRef> window, std::span<const size_t> steps) {
    runs_.clear();
    tiles_.clear();
    tile_list_.clear();
    bytes_ = steps_done_ = 0;
    const auto frames_of = [&](size_t step) {
      return std::span(owner_.frames_).subspan(step * columns_.size(), columns_.size());
    };
    for (; steps_done_ < steps.size() && bytes_ < 2 * kSliceBytes; ++steps_done_) {
      ThreadPool::check_interrupt();
      const RowHeader header = reader_.start(window[steps[steps_done_]]);
      if (runs_.empty() || runs_.back().last_id != header.previous) start_run(header);
      runs_.back().last_id = header.id;
      encode_step(runs_.back().memory, frames_of(steps[steps_done_]));
    }
    end_run();
    std::ranges::sort(tile_list_, {}, &AddressedTile::address);
    for (const size_t step : steps) {
      for (EncodedFrames& value : frames_of(step)) value.tiles = tile_list_;
    }
  }

  [[nodiscard]] Rows& rows() { return reader_.rows(); }
  [[nodiscard]] std::span<Run> runs() { return runs_; }
  [[nodiscard]] size_t steps_done() const { return steps_done_; }
  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  [[nodiscard]] uint64_t next_address() const override { return runs_.back().next_address; }
  void append_tile(ByteSpan tile, size_t /*column*/) override {
    tile_list_.push_back({next_address(), tiles_.emplace_back(tile.begin(), tile.end())});
    runs_.back().next_address += tile.size();
    bytes_ += tile.size() + sizeof(Bytes) + sizeof(AddressedTile);
  }

  // Goes on with the stream's run of the last window if this step follows it. No other slice takes that run.
  void start_run(const RowHeader& header) {
    end_run();
    const auto carried = owner_.carried_.find(header.stream);
    if (carried == owner_.carried_.end() || carried->second.last_id != header.previous ||
        carried->second.next_address % kRunAddresses > kRunAddresses / 2) {
      runs_.push_back(
          {header.stream, kFirstRunAddress + owner_.runs_started_++ % kRunsWithOwnAddresses * kRunAddresses});
      return;
    }
    for (const auto& of_plane : runs_.emplace_back(std::move(carried->second)).memory.tiles) {
      for (const TileMemory& key : of_plane) {
        if (!key.key_tile.empty()) tile_list_.push_back({key.key_address, tiles_.emplace_back(key.key_tile)});
      }
    }
  }

  // A run keeps only its key tiles. Its other tiles go with the window.
  void end_run() {
    if (runs_.empty()) return;
    runs_.back().memory.keep_only_key_tiles();
    bytes_ += runs_.back().memory.bytes();
  }

  void encode_step(FrameMemory& memory, std::span<EncodedFrames> frames) {
    for (const size_t index : columns_) step_[index] = copiers_[index].read(reader_);
    encoder_.encode(schema_, step_, memory, kSliceKeyBytes - static_cast<int64_t>(memory.bytes()),
                    row_.data());
    for (size_t i = 0; i < columns_.size(); ++i) {
      const ColumnSpec& column = schema_.columns[columns_[i]];
      bytes_ += sizeof(EncodedFrames) + column.planes * sizeof(EncodedFrames::Plane);
      if (!step_[column.index].present) continue;
      for (const StoredPlane& plane : std::span(memory.planes).subspan(column.first_plane, column.planes))
        frames[i].planes.push_back({plane.hash, plane.ref});
    }
  }

  Transcoder& owner_;
  const Schema& schema_;
  const std::span<const size_t> columns_;
  StepReader reader_;
  std::vector<ColumnCopier> copiers_;
  std::vector<ColumnBytes> step_;
  Bytes row_;
  FrameEncoder encoder_{*this, kSliceKeyBytes / 4};
  std::vector<Run> runs_;  // the last is the current one
  std::vector<Bytes> tiles_;
  std::vector<AddressedTile> tile_list_;
  size_t bytes_ = 0;
  size_t steps_done_ = 0;
};

Transcoder::Transcoder(Cache& cache, const Snapshot& source, const Schema& destination)
    : slice_steps_(kFirstSliceSteps) {
  const std::vector<ColumnCopier> copiers = column_copiers(*source.schema(), destination);
  for (const ColumnSpec& column : destination.columns) {
    if (copiers[column.index].converts() && column.framed() && !column.variable() && !column.late)
      columns_.push_back(column.index);
  }
  if (columns_.empty()) return;
  const uint64_t slice_bytes = 2 * kSliceBytes + kSliceKeyBytes + FrameDecoder::most_bytes(*source.schema()) +
                               source.schema()->stored_step_bytes + 3 * destination.stored_step_bytes;
  const uint64_t room = std::min(kAllSlicesBytes, platform::memory_limit_bytes() / 4);
  slices_.resize(std::clamp<uint64_t>(room / slice_bytes, 1, platform::usable_cpus()));
  for (auto& slice : slices_) slice = std::make_unique<Slice>(*this, cache, source, destination);
}

Transcoder::~Transcoder() = default;

void Transcoder::encode(std::span<const RowRef> window) {
  if (slices_.empty() || window.empty()) return;
  std::vector<uint32_t> streams;
  streams.reserve(window.size());
  for (const RowRef& place : window) streams.push_back(slices_[0]->rows().header(place).stream);
  std::vector<size_t> order(window.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t step) { return streams[step]; });
  frames_.assign(window.size() * columns_.size(), {});
  const size_t count = (window.size() + slice_steps_ - 1) / slice_steps_;
  pool_.run(count, count, [&](size_t index, size_t /*worker*/) {
    const size_t begin = window.size() * index / count;
    const size_t end = window.size() * (index + 1) / count;
    slices_[index]->encode(window, std::span(order).subspan(begin, end - begin));
  });
  for (const auto& slice : std::span(slices_).first(count)) {
    for (Run& run : slice->runs()) carried_[run.stream] = std::move(run);
  }
  std::erase_if(carried_, [total = uint64_t{0}](const auto& entry) mutable {
    total += sizeof entry + entry.second.memory.bytes();
    return total > kCarriedBytes;
  });
  slice_steps_ = kLongestSlice;
  for (const auto& slice : std::span(slices_).first(count))
    slice_steps_ = std::clamp<size_t>(kSliceBytes * slice->steps_done() / slice->bytes(), 1, slice_steps_);
}

const EncodedFrames* Transcoder::find(size_t step, size_t column) const {
  const auto found = std::ranges::lower_bound(columns_, column);
  if (found == columns_.end() || *found != column) return nullptr;
  const EncodedFrames& frames = frames_[step * columns_.size() + (found - columns_.begin())];
  return frames.planes.empty() ? nullptr : &frames;
}

}  // namespace replaydb
