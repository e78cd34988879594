#pragma once

#include <deque>

#include "base/waiting.h"
#include "codec/step_encoder.h"
#include "remote/messages.h"
#include "write/add_request.h"

namespace replaydb {

// Throws the error that a shard opened with these options would throw for these priorities.
void check_sent_priorities(const Options& options, std::span<const double> priorities);

// The client side of one writer's connection to one shard. It checks and encodes steps as a local store does,
// and batches them into append requests, which it owns until the shard has made them durable. A position
// counts the steps that the sender has accepted. Thread-safe.
class Sender : private HeapSink {
 public:
  // What to send next.
  struct Dispatch {
    std::vector<std::shared_ptr<const Bytes>> append_requests;
    bool is_last = true;        // no accepted step follows these requests
    uint64_t bytes_before = 0;  // held for steps that the shard has stored but not made durable
  };

  // Only the options for fields, memory and priorities are used.
  Sender(Options options, size_t request_bytes);

  // Takes the shard's schema, from Shard::agree(). Call this before the first add().
  void use_schema(ByteSpan schema);
  // Accepts the steps of the listed streams, or of all streams. With `only_check`, it checks them and accepts
  // none. If the steps define or extend the schema, it accepts none, and returns the schema that the shards
  // must agree to first.
  std::optional<Bytes> add(AddRequest request, std::optional<std::span<const int64_t>> streams,
                           bool only_check);
  void end_episode(std::optional<uint32_t> stream);

  // Returns about `request_bytes` of append requests, from the position that the shard has stored up to.
  Dispatch dispatch(uint64_t stored);
  // Frees the append requests up to the position that the shard has made durable.
  void release(uint64_t durable);

  [[nodiscard]] uint64_t id() const { return id_; }
  // accepted() and sealed() count steps. These three calls never wait for a lock.
  [[nodiscard]] uint64_t accepted() const { return accepted_; }
  [[nodiscard]] uint64_t sealed() const { return sealed_; }
  [[nodiscard]] uint64_t held_bytes() const { return sealed_bytes_ + open_bytes_; }

 private:
  struct Stream {
    FrameMemory frames;
    std::map<uint64_t, Bytes> earlier_tiles;  // from sealed requests; a later step may need them
    std::vector<uint64_t> successors;
    uint64_t added_at = 0;  // the position after the stream's last step
    bool open = false;
    bool in_request = false;  // the stream has frames in the open append request

    [[nodiscard]] size_t earlier_tile_bytes() const;
  };
  struct SealedRequest {
    uint64_t end;  // the position after the request's last step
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

  CallMutex calls_;  // guards all the members below
  SchemaRef schema_;
  StepConverter converter_;
  StepEncoder encoder_{*this, budget_.frame_memory_limit()};
  std::unordered_map<uint32_t, Stream> streams_;
  uint64_t swept_at_ = 0;  // the position when idle streams were last forgotten
  uint64_t next_address_;
  AppendRequest open_;
  uint64_t open_address_;  // of the first new tile in `open_`
  size_t cell_bytes_ = 0;
  TileSet tiles_{pool_};
  std::deque<SealedRequest> sealed_requests_;
};

}  // namespace replaydb
