#pragma once

#include "gather/gather.h"
#include "remote/messages.h"

// A batch on its way into an Answer, and out of it. Any thread may call these.
namespace replaydb {

// `answer` has the masses.
Bytes encode_answer(Answer answer, const Batch& batch, const Undecoded& undecoded);

// An answer that has arrived, with arrays whose sizes are checked. Immutable; it borrows the message's bytes.
class ArrivedAnswer {
 public:
  // Throws CorruptError.
  explicit ArrivedAnswer(ByteSpan message);

  [[nodiscard]] const Answer& answer() const { return answer_; }
  // The leaf of a column that has frame references, or null.
  [[nodiscard]] const Leaf* undecoded(std::string_view name) const;
  // These arrays borrow too, and are not aligned.
  [[nodiscard]] Batch rows(size_t first, size_t count) const;

  // Throws SchemaError unless the rows of both can be in one batch.
  void check_alike(const ArrivedAnswer& other) const;

 private:
  void check_has_all_of(const ArrivedAnswer& other) const;
  [[nodiscard]] bool is_alike(const SentColumn& column, const ArrivedAnswer& other,
                              const SentColumn& theirs) const;
  void check_column(const SentColumn& column) const;
  [[nodiscard]] const Leaf* undecoded(const SentColumn& column) const;
  void check_array(const SentArray& array) const;

  Answer answer_;
  SchemaRef undecoded_;
};

}  // namespace replaydb
