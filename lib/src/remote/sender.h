#pragma once

#include <deque>

#include "base/waiting.h"
#include "codec/step_encoder.h"
#include "remote/messages.h"
#include "write/add_request.h"

namespace replaydb {

// Throws what a shard that was opened with these options would.
void check_sent_priorities(const Options& options, std::span<const double> priorities);

// One writer's end of the way to one shard. It checks and encodes steps as a store does, numbers them, and
// owns their append requests until the shard has made them durable. Thread-safe.
class Sender : private HeapSink {
 public:
  // What to send next.
  struct Dispatch {
    std::vector<std::shared_ptr<const Bytes>> append_requests;
    bool is_last = true;        // no step is left after these
    uint64_t bytes_before = 0;  // that are held for steps which the shard has stored
  };

  // Of the options, it takes the fields, the memory and the priorities' settings.
  Sender(Options options, size_t request_bytes);

  // The shard's, from Shard::agree(). It comes before the first steps.
  void use_schema(ByteSpan schema);
  // Takes the steps of those streams, or of all, unless it is only to check them. If they define or extend
  // the schema it takes none, and returns the one that the shards must agree to first.
  std::optional<Bytes> add(AddRequest request, std::optional<std::span<const int64_t>> streams,
                           bool only_check);
  void end_episode(std::optional<uint32_t> stream);

  // About a append request's worth, from where the shard has got to.
  Dispatch dispatch(uint64_t stored);
  void release(uint64_t durable);

  [[nodiscard]] uint64_t id() const { return id_; }
  // These count steps, and never wait.
  [[nodiscard]] uint64_t accepted() const { return accepted_; }
  [[nodiscard]] uint64_t sealed() const { return sealed_; }
  [[nodiscard]] uint64_t held_bytes() const { return sealed_bytes_ + open_bytes_; }

 private:
  struct Stream {
    FrameMemory frames;
    std::map<uint64_t, Bytes> earlier_tiles;  // of sealed append requests, that `frames` may lead a step to
    std::vector<uint64_t> successors;
    uint64_t added_at = 0;  // the position after its last step
    bool open = false;
    bool in_request = false;

    [[nodiscard]] size_t earlier_tile_bytes() const;
  };
  struct SealedRequest {
    uint64_t end;  // a position
    std::shared_ptr<const Bytes> bytes;
  };

  [[nodiscard]] uint64_t next_address() const override { return next_address_; }
  void append_tile(ByteSpan tile, size_t column) override;
  void append(const AddRequest& request, size_t step);
  void each_needed_tile(const Stream& stream, const std::function<void(uint64_t, ByteSpan)>& visit) const;
  void keep_needed_tiles(Stream& stream);
  void forget_frames(Stream& stream);
  void forget_idle_streams();
  void seal();

  const Options options_;
  const size_t request_bytes_;
  const uint64_t id_;
  const MemoryBudget budget_{options_.memory};
  const PagePool pool_{request_bytes_ + kMiB, Pages::Use::batch};
  std::atomic<uint64_t> accepted_ = 0;
  std::atomic<uint64_t> sealed_ = 0;
  std::atomic<uint64_t> sealed_bytes_ = 0;
  std::atomic<uint64_t> open_bytes_ = 0;

  CallMutex calls_;  // for all that follows
  SchemaRef schema_;
  StepConverter converter_;
  StepEncoder encoder_{*this, budget_.frame_memory_limit()};
  std::unordered_map<uint32_t, Stream> streams_;
  uint64_t swept_at_ = 0;  // the position when idle streams were last forgotten
  uint64_t next_address_;
  AppendRequest open_;
  uint64_t open_address_;  // of its first new tile
  size_t cell_bytes_ = 0;
  TileSet tiles_{pool_};
  std::deque<SealedRequest> sealed_requests_;
};

}  // namespace replaydb
