#include "sampling/tour.h"

#include "sampling/drawing.h"
#include "snapshot/generation.h"

namespace replaydb {
namespace {

class StoreTour : public Tour {
 public:
  StoreTour(std::shared_ptr<Handle> handle, const ReadView& view, const StepSet* members)
      : handle_(std::move(handle)),
        generation_(generation_of(view)),
        set_(members != nullptr ? *members : view.dropped()),
        steps_(set_, members != nullptr ? Ranking::Of::members : Ranking::Of::others, view.begin_seq(),
               view.end_seq()) {
    for (size_t i = 0; const Segment& draft : view.draft_segments())
      drafts_.push_back({draft.first_seq, view.drafts()[i++].fill.first_id});
  }

  [[nodiscard]] uint64_t size() const override { return steps_.size(); }

  void keep_live(std::vector<uint64_t>& positions) const override {
    positions = handle_->connection()->readers.read([&](Reading& reading) {
      std::vector<uint64_t> live = positions;
      std::erase_if(live, [&](uint64_t position) { return !find(reading.rows(), position); });
      return live;
    });
  }

  [[nodiscard]] std::optional<Batch> read(std::span<const uint64_t> positions,
                                          const Request& request) const override {
    std::vector<int64_t> seqs(positions.size());
    const auto store = handle_->connection();
    auto batch = store->readers.read([&](Reading& reading) -> std::optional<Batch> {
      for (size_t i = 0; i < positions.size(); ++i) {
        const auto seq = find(reading.rows(), positions[i]);
        if (!seq) return {};
        seqs[i] = static_cast<int64_t>(*seq);
      }
      return read_chosen(*store, reading, request, seqs);
    });
    if (batch) note_draw(*store, batch->ids.size());
    return batch;
  }

 private:
  // A draft as it was at the start. Its ids are consecutive.
  struct DraftStart {
    uint64_t seq;
    uint64_t id;
  };

  // The seq that the step has now, unless the step is gone. One that was not committed at the start is found
  // by its id, since other handles' commits move its seq.
  [[nodiscard]] std::optional<uint64_t> find(Rows& rows, uint64_t position) const {
    const ReadView& view = rows.view();
    if (generation_of(view) != generation_) {
      if (began_with_clear(view)) return {};
      fail<NotFoundError>("the store was restored, pruned or compacted during an epoch; start another epoch");
    }
    const uint64_t seq = steps_.seq_at(position);
    const auto later = std::ranges::upper_bound(drafts_, seq, {}, &DraftStart::seq);
    if (later == drafts_.begin()) return view.is_live(seq) ? std::optional(seq) : std::nullopt;
    const DraftStart& draft = *std::prev(later);
    const RowRef place = rows.find_live(draft.id + (seq - draft.seq));
    return place ? std::optional(place.seq()) : std::nullopt;
  }

  const std::shared_ptr<Handle> handle_;
  const uint64_t generation_;
  const StepSet set_;
  const Ranking steps_;
  std::vector<DraftStart> drafts_;
};

}  // namespace

std::shared_ptr<const Tour> start_tour(std::shared_ptr<Handle> handle, Part* part) {
  return handle->connection()->readers.read([&](Reading& reading) {
    const auto start = [&](Members members) {
      return std::make_shared<const StoreTour>(handle, reading.view(), members.steps);
    };
    return part != nullptr ? part->with_members(reading, start) : start({});
  });
}

}  // namespace replaydb
