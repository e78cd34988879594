#include "sampling/selector.h"

#include "base/permutation.h"
#include "priority/power.h"

namespace replaydb {

Selector::Selector(const Snapshot& snapshot, const MassTree* tree, Members members, uint64_t last)
    : snapshot_(snapshot),
      steps_(members.in(snapshot)),
      begin_seq_(snapshot.begin_seq()),
      identity_(members.identity),
      tree_(tree) {
  if (last >= steps_.size()) return;
  steps_ = steps_.last(last);
  begin_seq_ = steps_.seq_at(0);
  if (tree != nullptr) newest_.emplace(*tree, begin_seq_, snapshot.end_seq());
}

std::string Selector::among_newest() const {
  return begin_seq_ == snapshot_.begin_seq() ? "" : fmt::format(" among the newest {} steps", size());
}

void Selector::check_not_empty(uint64_t distinct) const {
  if (size() >= distinct && total_mass() > 0) return;
  const std::string store = quote(snapshot_.directory().native());
  const char* view = identity_ != 0 ? "the view of " : "";
  if (snapshot_.size() == 0) fail<EmptyError>("store {} is empty; add steps, or wait() for them", store);
  if (size() == 0)
    fail<EmptyError>("no step of store {} is in the view; add or update steps, or ask for others", store);
  if (size() < distinct) {
    fail<EmptyError>(
        "{}store {} has {} steps to draw from{}, not {} distinct ones; draw fewer, or with replacement", view,
        store, size(), begin_seq_ == snapshot_.begin_seq() ? "" : " under `last`", distinct);
  }
  fail<EmptyError>("every step of {}store {}{} has mass 0; raise a priority", view, store, among_newest());
}

void Selector::draw_distinct(Random& random, std::span<int64_t> seqs,
                             const std::function<bool(uint64_t)>& is_taken) const {
  const Permutation order(size(), random.next());
  for (uint64_t index = 0, found = 0; found < seqs.size(); ++index) {
    invariant(index < size(), "enough steps are not taken");
    const uint64_t seq = steps_.seq_at(order[index]);
    if (!is_taken(seq)) seqs[found++] = static_cast<int64_t>(seq);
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
    newest_ ? newest_->find(fractions, seqs.subspan(first), masses.subspan(first))
            : tree_->find(begin_seq_, fractions, seqs.subspan(first), masses.subspan(first));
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
