#pragma once

#include <list>

#include "api/handle.h"
#include "remote/messages.h"

namespace replaydb {

// A store's end of the messages from handles in other processes. It is the store's only writer, and owns the
// numbers of the senders' streams. Any message can be repeated. One thread at a time, which must also be the
// only one to change the store through its handle.
class Shard {
 public:
  struct Receipt {
    uint64_t stored = 0;                   // of the sender's steps
    std::optional<std::string> refusal{};  // what was left out, and why
  };

  // Cuts the open episodes, since their writers are no longer known. Throws BusyError if the store has a
  // writer.
  explicit Shard(Store store);

  // Takes in what a schema has beyond the store's, and returns the store's.
  Bytes agree(std::optional<ByteSpan> schema);
  // Stores those steps that come next for the sender, which has been told that `durable` of them are. After a
  // restart that lost steps it stores nothing, and the receipt tells the sender where to go back to.
  Receipt receive(uint64_t sender, uint64_t durable, std::span<const ByteSpan> append_requests);
  [[nodiscard]] uint64_t committed_position(uint64_t sender) const;
  [[nodiscard]] std::optional<PrioritySettings> priority_settings() const;
  size_t update(ByteSpan message);
  [[nodiscard]] Bytes reply(ByteSpan draw_request) const;

 private:
  using SenderStream = std::pair<uint64_t, uint32_t>;

  [[nodiscard]] std::shared_ptr<Connection> connection() const;
  SchemaRef agree_to(const Schema& other);
  void add(uint64_t sender, const AppendRequest& append_request, Receipt& receipt);
  uint32_t number_of(SenderStream stream, size_t most_streams);

  Store store_;
  uint64_t generation_ = 0;                               // that the numbers are of
  std::list<std::pair<SenderStream, uint32_t>> numbers_;  // the one that was used longest ago first
  std::map<SenderStream, decltype(numbers_)::iterator> by_stream_;
};

}  // namespace replaydb
