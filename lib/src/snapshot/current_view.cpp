#include "snapshot/current_view.h"

#include "shared/heartbeat.h"

namespace replaydb {

ViewRef CurrentView::get() const {
  const Lock lock(mutex_);
  if (!view_) view_ = std::make_shared<const ReadView>(state_, drafts_, rows_committed_);
  return view_;
}

StateRef CurrentView::committed() const {
  const Lock lock(mutex_);
  return state_;
}

void CurrentView::commit_as(uint64_t token) {
  const Lock lock(mutex_);
  token_ = token;
}

void CurrentView::show(StateRef state) {
  // These are freed after the mutex is let go.
  ViewRef earlier;
  std::vector<DraftExtent> drafts;
  const Lock lock(mutex_);
  const Root& root = state->root;
  const auto own = std::ranges::find(root.writers, token_, &WriterSlot::token);
  const bool lost_slot =
      own == root.writers.end() && std::ranges::count(state_->root.writers, token_, &WriterSlot::token) > 0;
  if (lost_slot && state->epoch != state_->epoch) fail_unseen_writer(state->data->directory);
  const uint64_t committed = own != root.writers.end() ? own->drafts_committed : 0;
  drafts.reserve(drafts_.size());
  uint64_t sealed_bytes = 0;
  for (const DraftExtent& extent : drafts_) {
    const Draft::Origin& origin = extent.draft->origin();
    if (origin.epoch != state->epoch) continue;
    if (origin.number <= committed) {
      rows_committed_ += extent.fill.rows;
    } else {
      drafts.push_back(extent);
      sealed_bytes += extent.fill.sealed ? extent.fill.bytes : 0;
    }
  }
  drafts_.swap(drafts);
  sealed_bytes_ = sealed_bytes;
  if (drafts_.empty()) open_bytes_ = 0;
  state_.swap(state);
  earlier.swap(view_);
}

void CurrentView::show(const std::shared_ptr<Draft>& draft) {
  ViewRef earlier;
  const Lock lock(mutex_);
  if (draft->origin().epoch != state_->epoch) return;
  if (drafts_.empty() || drafts_.back().draft != draft) {
    invariant(drafts_.empty() || drafts_.back().fill.sealed, "only the newest draft is open");
    drafts_.push_back({draft, {}});
  }
  const DraftFill& fill = drafts_.back().fill = draft->fill();
  if (fill.sealed) sealed_bytes_ += fill.bytes;
  open_bytes_.store(fill.sealed ? 0 : fill.bytes, std::memory_order_relaxed);
  earlier.swap(view_);
}

std::optional<uint64_t> CurrentView::oldest_draft() const {
  const Lock lock(mutex_);
  return drafts_.empty() ? std::nullopt : std::optional(drafts_.front().draft->origin().number);
}

}  // namespace replaydb
