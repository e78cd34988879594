#include "sampling/selector.h"

#include "priority/power.h"

namespace replaydb {

Selector::Selector(const Snapshot& snapshot, const MassTree* tree, Members members)
    : begin_seq_(snapshot.begin_seq()),
      steps_(members.in(snapshot)),
      identity_(members.identity),
      tree_(tree) {
  if (snapshot.size() > 0 && steps_.size() == 0)
    fail<EmptyError>("no step of store {} is in the view; add or update steps, or ask for others",
                     quote(snapshot.directory().native()));
  if (snapshot.size() == 0)
    fail<EmptyError>("store {} is empty; add steps, or wait() for them",
                     quote(snapshot.directory().native()));
  if (tree != nullptr && tree->total() == 0) {
    fail<EmptyError>("every step of {}store {} has mass 0; raise a priority",
                     identity_ != 0 ? "the view of " : "", quote(snapshot.directory().native()));
  }
}

void Selector::draw(Random& random, std::span<int64_t> seqs, std::span<float> masses) const {
  if (uniform()) {
    for (int64_t& seq : seqs) seq = static_cast<int64_t>(steps_.seq_at(random.below(steps_.size())));
    std::ranges::fill(masses, 1.0F);
    return;
  }
  std::vector<double> fractions;
  for (size_t first = 0; first < seqs.size(); first += fractions.size()) {
    fractions.resize(std::min<size_t>(seqs.size() - first, 256));
    for (double& fraction : fractions) fraction = random.fraction();
    tree_->find(begin_seq_, fractions, seqs.subspan(first), masses.subspan(first));
  }
}

void Selector::read_masses(uint64_t seq, std::span<float> out) const {
  if (uniform()) {
    std::ranges::fill(out, 1.0F);
    steps_.mask(seq, out);
  } else {
    tree_->read(seq, out);
  }
}

void weigh(std::span<float> masses, double least_mass, double beta) {
  for (float& mass : masses) mass = static_cast<float>(power(mass / least_mass, -beta));
}

}  // namespace replaydb
