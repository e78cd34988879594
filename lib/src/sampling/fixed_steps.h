#pragma once

#include "sampling/filtered_steps.h"
#include "sampling/source.h"

namespace replaydb {

// The steps that a store or one of its views had at one moment. It owns their set, which takes at most a bit
// a step, and keeps the handle alive. Thread-safe.
class FixedStoreSteps : public FixedSteps {
 public:
  // Fixes the newest `last` of the steps that `source`, a store or a view, has now.
  static std::shared_ptr<FixedStoreSteps> of(const std::shared_ptr<Sampler::Source>& source, uint64_t last);
  // `sealed` comes from encode(), in any process that has the store open.
  static std::shared_ptr<FixedStoreSteps> decode(std::shared_ptr<Sampler::Source> store, ByteSpan sealed);
  [[nodiscard]] Bytes encode() const;

  [[nodiscard]] uint64_t size() const override { return steps_.size(); }
  void keep_live(std::vector<uint64_t>& positions) const override;
  [[nodiscard]] std::optional<Batch> read(std::span<const uint64_t> positions,
                                          const Request& request) const override;
  // Reads as Readable::at() does. Throws NotFoundError if a step has gone.
  [[nodiscard]] Batch at(std::span<const int64_t> positions, const Request& request) const;

 private:
  // Where a write buffer began. A write buffer's ids are consecutive.
  struct BufferStart {
    uint64_t seq = 0;
    uint64_t id = 0;
    void fields(auto& io) { io(seq, id); }
  };
  // The snapshot in which the steps were fixed.
  struct Moment {
    uint64_t generation = 0;
    uint64_t begin_seq = 0;
    uint64_t end_seq = 0;
    bool is_view = false;  // if so, the set has the steps themselves, and else those that were dropped
    std::vector<BufferStart> write_buffers{};
    Bytes set{};  // only while the steps are being encoded or decoded
    void fields(auto& io) { io(generation, begin_seq, end_seq, is_view, write_buffers, set); }
  };

  FixedStoreSteps(std::shared_ptr<Sampler::Source> store, Moment moment, StepSet set);
  [[nodiscard]] std::optional<uint64_t> find(Rows& rows, uint64_t position) const;

  const std::shared_ptr<Sampler::Source> store_;
  const Moment moment_;
  const StepSet set_;
  const Ranking steps_;
};

// Returns a position counted from the start. A negative position counts from the end, and one outside `size`
// steps throws std::out_of_range.
uint64_t position_from_start(int64_t position, uint64_t size);

}  // namespace replaydb
