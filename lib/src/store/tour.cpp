#include "store/tour.h"

#include "store/drawing.h"

namespace replaydb {
namespace {

// Within which a committed seq is one step's. Unlike a view's epoch, it holds across a fork.
uint64_t history_of(const ReadView& view) {
  return view.committed().checkpoint ? view.committed().checkpoint->serial : view.root().epoch;
}

class StoreTour : public Tour {
 public:
  StoreTour(std::shared_ptr<Handle> handle, const ReadView& view, uint64_t end_seq, const StepSet* members)
      : handle_(std::move(handle)),
        history_(history_of(view)),
        added_(view.added()),
        set_(members != nullptr ? *members : view.dropped()),
        steps_(set_, members != nullptr ? Ranking::Of::members : Ranking::Of::others,
               std::min(view.begin_seq(), end_seq), end_seq) {}

  [[nodiscard]] uint64_t size() const override { return steps_.size(); }

  void keep_live(std::vector<uint64_t>& positions) const override {
    const auto store = handle_->connection();
    const ViewRef view = store->readers.view();
    std::erase_if(positions, [&](uint64_t position) { return !has(*view, steps_.seq_at(position)); });
  }

  [[nodiscard]] std::optional<Batch> read(std::span<const uint64_t> positions,
                                          const Request& request) const override {
    std::vector<int64_t> seqs(positions.size());
    std::ranges::transform(positions, seqs.begin(),
                           [&](uint64_t position) { return steps_.seq_at(position); });
    const auto store = handle_->connection();
    auto batch = store->readers.read([&](Reading& reading) -> std::optional<Batch> {
      if (!std::ranges::all_of(seqs, [&](int64_t seq) { return has(reading.view(), seq); })) return {};
      return read_chosen(*store, reading, request, seqs);
    });
    if (batch) note_draw(*store, batch->ids.size());
    return batch;
  }

 private:
  [[nodiscard]] bool has(const ReadView& view, uint64_t seq) const {
    if (history_of(view) == history_) return view.is_live(seq);
    const bool has_only_newer_steps = view.added() - (view.end_seq() - view.begin_seq()) >= added_;
    if (has_only_newer_steps) return false;
    fail<NotFoundError>("the store was restored, pruned or compacted during an epoch; start another epoch");
  }

  const std::shared_ptr<Handle> handle_;
  const uint64_t history_;
  const uint64_t added_;
  const StepSet set_;
  const Ranking steps_;
};

}  // namespace

std::shared_ptr<const Tour> start_tour(std::shared_ptr<Handle> handle, Part* part) {
  const auto store = handle->connection();
  // Other writers would move the seqs of what is not committed, such as what another thread adds from now on.
  if (store->options.shared) store->writer.flush();
  return store->readers.read([&](Reading& reading) {
    const auto start = [&](Members members) {
      const ReadView& view = reading.view();
      const uint64_t end_seq = store->options.shared ? view.committed_end_seq() : view.end_seq();
      return std::make_shared<const StoreTour>(handle, view, end_seq, members.steps);
    };
    return part != nullptr ? part->with_members(reading, start) : start({});
  });
}

}  // namespace replaydb
