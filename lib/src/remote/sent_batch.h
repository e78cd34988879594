#pragma once

#include "gather/gatherer.h"
#include "remote/messages.h"

// A batch on its way into an Answer, and out of it. Any thread may call these.
namespace replaydb {

// `answer` has the masses.
Bytes encode_reply(DrawReply reply, const Batch& batch, const Undecoded& undecoded);

// An answer that has arrived, with arrays whose sizes are checked. Immutable; it borrows the message's bytes.
class ReceivedReply {
 public:
  // Throws CorruptError.
  explicit ReceivedReply(ByteSpan message);

  [[nodiscard]] const DrawReply& reply() const { return reply_; }
  // The column of a column that has frame references, or null.
  [[nodiscard]] const ColumnSpec* undecoded(std::string_view name) const;
  // These arrays borrow too, and are not aligned.
  [[nodiscard]] Batch rows(size_t first, size_t count) const;

  // Throws SchemaError unless the rows of both can be in one batch.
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
