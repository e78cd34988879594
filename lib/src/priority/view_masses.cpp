#include "priority/view_masses.h"

namespace replaydb {
namespace {

constexpr size_t kMaxChangedRanges = 65536;
constexpr size_t kStepsPerCopy = 8192;

}  // namespace

void ViewMasses::forget_tree() {
  tree_.reset();
  budget_->change(MemoryBudget::Use::view_masses, std::exchange(counted_bytes_, 0), 0);
}

void ViewMasses::note_members(uint64_t begin, uint64_t end) {
  if (changed_.size() == kMaxChangedRanges) forget_tree();
  if (tree_) changed_.emplace_back(begin, end);
}

const MassTree& ViewMasses::tree(const MassTree& whole, const Snapshot& snapshot, const StepSet& members) {
  try {
    catch_up(whole, snapshot, members);
  } catch (...) {
    forget_tree();
    throw;
  }
  return *tree_;
}

void ViewMasses::catch_up(const MassTree& whole, const Snapshot& snapshot, const StepSet& members) {
  const auto note_masses = [&](uint64_t begin, uint64_t end) {
    if (members.count(begin, end) > 0) changed_.emplace_back(begin, end);
  };
  const bool fresh =
      !whole.each_write_since(mark_, note_masses) || !tree_ || snapshot.begin_seq() < begin_seq_;
  if (fresh) {
    forget_tree();
    tree_ = std::make_unique<MassTree>(whole.slots(), budget_->view_masses_limit(), snapshot.directory());
    counted_bytes_ = tree_->memory_bytes();
    budget_->change(MemoryBudget::Use::view_masses, 0, counted_bytes_);
    changed_ = {{snapshot.begin_seq(), snapshot.end_seq()}};
  } else {
    tree_->fill(begin_seq_, std::min(snapshot.begin_seq(), end_seq_), 0);
  }
  begin_seq_ = snapshot.begin_seq();
  end_seq_ = snapshot.end_seq();
  const Ranking ranking(members, Ranking::Of::members, begin_seq_, end_seq_);
  std::vector<float> masses;
  for (const auto& [begin, end] : std::exchange(changed_, {})) {
    for (uint64_t seq = std::max(begin, begin_seq_); seq < std::min(end, end_seq_); seq += masses.size()) {
      masses.resize(std::min({end - seq, end_seq_ - seq, uint64_t{kStepsPerCopy}}));
      if (fresh && members.count(seq, seq + masses.size()) == 0) continue;
      whole.read(seq, masses);
      ranking.mask(seq, masses);
      tree_->write(seq, masses);
    }
  }
  tree_->settle();
}

}  // namespace replaydb
