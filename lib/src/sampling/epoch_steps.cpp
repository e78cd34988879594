#include "sampling/epoch_steps.h"

#include "sampling/draw.h"
#include "snapshot/generation.h"

namespace replaydb {
namespace {

class StoreEpochSteps : public EpochSteps {
 public:
  StoreEpochSteps(std::shared_ptr<Sampler::Source> store, const Snapshot& snapshot, const StepSet* members)
      : store_(std::move(store)),
        generation_(generation_id(snapshot)),
        set_(members != nullptr ? *members : snapshot.dropped()),
        steps_(set_, members != nullptr ? Ranking::Of::members : Ranking::Of::others, snapshot.begin_seq(),
               snapshot.end_seq()) {
    for (size_t i = 0; const Segment& write_buffer : snapshot.buffered_segments())
      write_buffers_.push_back({write_buffer.first_seq, snapshot.write_buffers()[i++].fill.first_id});
  }

  [[nodiscard]] uint64_t size() const override { return steps_.size(); }

  void keep_live(std::vector<uint64_t>& positions) const override {
    positions = first_store(*store_)->readers.read([&](ReadScope& scope) {
      std::vector<uint64_t> live = positions;
      std::erase_if(live, [&](uint64_t position) { return !find(scope.rows(), position); });
      return live;
    });
  }

  [[nodiscard]] std::optional<Batch> read(std::span<const uint64_t> positions,
                                          const Request& request) const override {
    std::vector<int64_t> seqs(positions.size());
    const auto store = first_store(*store_);
    auto batch = store->readers.read([&](ReadScope& scope) -> std::optional<Batch> {
      for (size_t i = 0; i < positions.size(); ++i) {
        const auto seq = find(scope.rows(), positions[i]);
        if (!seq) return {};
        seqs[i] = static_cast<int64_t>(*seq);
      }
      return read_chosen(*store, scope, request, seqs);
    });
    if (batch) store->readers.note_draw(batch->ids.size());
    return batch;
  }

 private:
  // Where a write buffer began when the epoch started. A write buffer's ids are consecutive.
  struct BufferStart {
    uint64_t seq;
    uint64_t id;
  };

  // Returns the seq that the step has now, unless the step is gone. A step that was not committed when the
  // epoch started is found by its id, since other handles' commits move its seq.
  [[nodiscard]] std::optional<uint64_t> find(Rows& rows, uint64_t position) const {
    const Snapshot& snapshot = rows.snapshot();
    if (generation_id(snapshot) != generation_) {
      if (began_with_clear(snapshot)) return {};
      fail<NotFoundError>("the store was restored, pruned or compacted during an epoch; start another epoch");
    }
    const uint64_t seq = steps_.seq_at(position);
    const auto later = std::ranges::upper_bound(write_buffers_, seq, {}, &BufferStart::seq);
    if (later == write_buffers_.begin()) return snapshot.is_live(seq) ? std::optional(seq) : std::nullopt;
    const BufferStart& write_buffer = *std::prev(later);
    const RowRef place = rows.find_live(write_buffer.id + (seq - write_buffer.seq));
    return place ? std::optional(place.seq()) : std::nullopt;
  }

  const std::shared_ptr<Sampler::Source> store_;
  const uint64_t generation_;
  const StepSet set_;
  const Ranking steps_;
  std::vector<BufferStart> write_buffers_;
};

}  // namespace

std::shared_ptr<const EpochSteps> epoch_steps_of(std::shared_ptr<Sampler::Source> store,
                                                 FilteredSteps* filtered) {
  return first_store(*store)->readers.read([&](ReadScope& scope) {
    const auto start = [&](Members members) {
      return std::make_shared<const StoreEpochSteps>(store, scope.snapshot(), members.steps);
    };
    return filtered != nullptr ? filtered->with_members(scope, start) : start({});
  });
}

}  // namespace replaydb
