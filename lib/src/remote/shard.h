#pragma once

#include <list>

#include "api/handle.h"
#include "remote/messages.h"

namespace replaydb {

// The server side of the messages from handles in other processes. A Shard is its store's only writer, and
// owns the mapping from the senders' streams to the store's stream numbers. Any message may safely be
// repeated. One thread at a time may call it, and no other thread may change the store through its handle.
class Shard {
 public:
  struct AppendReply {
    uint64_t stored = 0;                   // how many of the sender's steps the shard has
    std::optional<std::string> refusal{};  // what was left out, and why
  };

  // Cuts the open episodes, since their writers are no longer known. Throws BusyError if the store has a
  // writer.
  explicit Shard(Store store);

  // Extends the store's schema by what `schema` has beyond it, and returns the store's schema.
  Bytes agree(std::optional<ByteSpan> schema);
  // Stores the steps that come next for the sender, and skips the steps that the shard already has. The
  // sender has been told that its first `durable` steps are durable. If a restart has lost earlier steps,
  // nothing is stored, and AppendReply::stored tells the sender where to resume.
  AppendReply receive(uint64_t sender, uint64_t durable, std::span<const ByteSpan> append_requests);
  [[nodiscard]] uint64_t committed_position(uint64_t sender) const;
  [[nodiscard]] std::optional<PrioritySettings> priority_settings() const;
  size_t update(ByteSpan message);
  [[nodiscard]] Bytes reply(ByteSpan draw_request) const;

 private:
  using SenderStream = std::pair<uint64_t, uint32_t>;

  SchemaRef agree_to(const Schema& other);
  void add(uint64_t sender, const AppendRequest& append_request, AppendReply& reply);
  uint32_t number_of(SenderStream stream, size_t most_streams);

  Store store_;
  // The store's stream number for each sender's stream, least recently used first. The numbers hold only
  // within one generation.
  uint64_t generation_ = 0;
  std::list<std::pair<SenderStream, uint32_t>> numbers_;
  std::map<SenderStream, decltype(numbers_)::iterator> by_stream_;
};

}  // namespace replaydb
