#include "snapshot/current_snapshot.h"

#include "shared/heartbeat.h"

namespace replaydb {

SnapshotRef CurrentSnapshot::get() const {
  const Lock lock(mutex_);
  if (!snapshot_) snapshot_ = std::make_shared<const Snapshot>(state_, write_buffers_, rows_committed_);
  return snapshot_;
}

StateRef CurrentSnapshot::committed() const {
  const Lock lock(mutex_);
  return state_;
}

void CurrentSnapshot::commit_as(uint64_t token) {
  const Lock lock(mutex_);
  token_ = token;
}

void CurrentSnapshot::show(StateRef state) {
  // These are freed after the mutex is let go.
  SnapshotRef earlier;
  std::vector<BufferExtent> write_buffers;
  const Lock lock(mutex_);
  const Root& root = state->root;
  const auto own = std::ranges::find(root.writers, token_, &WriterSlot::token);
  const bool lost_slot =
      own == root.writers.end() && std::ranges::count(state_->root.writers, token_, &WriterSlot::token) > 0;
  if (lost_slot && state->generation != state_->generation) fail_unseen_writer(state->data->directory);
  const uint64_t committed = own != root.writers.end() ? own->buffers_committed : 0;
  write_buffers.reserve(write_buffers_.size());
  uint64_t sealed_bytes = 0;
  for (const BufferExtent& extent : write_buffers_) {
    const WriteBuffer::Origin& origin = extent.write_buffer->origin();
    if (origin.generation != state->generation) continue;
    if (origin.number <= committed) {
      rows_committed_ += extent.fill.rows;
    } else {
      write_buffers.push_back(extent);
      sealed_bytes += extent.fill.sealed ? extent.fill.bytes : 0;
    }
  }
  write_buffers_.swap(write_buffers);
  sealed_bytes_ = sealed_bytes;
  if (write_buffers_.empty()) open_bytes_ = 0;
  state_.swap(state);
  earlier.swap(snapshot_);
}

void CurrentSnapshot::show(const std::shared_ptr<WriteBuffer>& write_buffer) {
  SnapshotRef earlier;
  const Lock lock(mutex_);
  if (write_buffer->origin().generation != state_->generation) return;
  if (write_buffers_.empty() || write_buffers_.back().write_buffer != write_buffer) {
    invariant(write_buffers_.empty() || write_buffers_.back().fill.sealed,
              "only the newest write buffer is open");
    write_buffers_.push_back({write_buffer, {}});
  }
  const BufferFill& fill = write_buffers_.back().fill = write_buffer->fill();
  if (fill.sealed) sealed_bytes_ += fill.bytes;
  open_bytes_.store(fill.sealed ? 0 : fill.bytes, std::memory_order_relaxed);
  earlier.swap(snapshot_);
}

std::optional<uint64_t> CurrentSnapshot::oldest_buffer() const {
  const Lock lock(mutex_);
  return write_buffers_.empty() ? std::nullopt
                                : std::optional(write_buffers_.front().write_buffer->origin().number);
}

}  // namespace replaydb
