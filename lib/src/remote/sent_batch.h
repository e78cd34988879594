#pragma once

#include "gather/gatherer.h"
#include "remote/messages.h"

// Encodes a batch as a DrawReply, and reads the batch out of a received reply. Any thread may call these.
namespace replaydb {

// Adds the batch and its tiles to `reply`, whose masses the caller has set, and returns the message.
Bytes encode_reply(DrawReply reply, const Batch& batch, const Undecoded& undecoded);

// A draw reply that has arrived, and whose arrays' sizes have been checked. It is immutable, and borrows the
// message's bytes.
class ReceivedReply {
 public:
  // Throws CorruptError if the message is damaged.
  explicit ReceivedReply(ByteSpan message);

  [[nodiscard]] const DrawReply& reply() const { return reply_; }
  // Returns the named column's spec if the reply has frame references in place of its values, or else null.
  [[nodiscard]] const ColumnSpec* undecoded(std::string_view name) const;
  // The returned arrays borrow the message's bytes, and are not aligned.
  [[nodiscard]] Batch rows(size_t first, size_t count) const;

  // Throws SchemaError unless the rows of both replies can be in one batch.
  void check_alike(const ReceivedReply& other) const;

 private:
  void check_has_all_of(const ReceivedReply& other) const;
  [[nodiscard]] bool is_alike(const SentColumn& column, const ReceivedReply& other,
                              const SentColumn& theirs) const;
  void check_column(const SentColumn& column) const;
  [[nodiscard]] const ColumnSpec* undecoded(const SentColumn& column) const;
  void check_array(const SentArray& array) const;

  DrawReply reply_;
  SchemaRef undecoded_;
};

}  // namespace replaydb
