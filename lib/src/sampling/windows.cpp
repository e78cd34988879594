#include "sampling/windows.h"

#include "base/waiting.h"
#include "gather/chains.h"
#include "gather/row_group.h"

namespace replaydb {
namespace {

constexpr uint64_t kRandomRowCost = 8;

// Returns a bound on how late any step of the snapshot comes in its episode, or in its stream if the rule
// crosses episodes.
size_t longest_time(const Snapshot& snapshot, const WindowRule& rule) {
  size_t longest = 0;
  for (const BlockRef& block : snapshot.table().blocks())
    longest = std::max(longest, rule.longest_time(block->summary()));
  for (const Segment& write_buffer : snapshot.buffered_segments())
    longest = std::max(longest, rule.longest_time(write_buffer));
  return longest < kLongTime ? longest : SIZE_MAX;
}

Windows::Drawn from_window(const Windows::Drawn& all, size_t first, size_t length) {
  return {all.seqs.subspan(first * length), all.masses.subspan(first),
          all.rows.empty() ? all.rows : all.rows.subspan(first * length), all.kept};
}

void copy_window(const Windows::Drawn& from, const Windows::Drawn& to, size_t length) {
  if (from.seqs.data() == to.seqs.data()) return;
  std::copy_n(from.seqs.begin(), length, to.seqs.begin());
  if (!to.rows.empty()) std::copy_n(from.rows.begin(), length, to.rows.begin());
  to.masses[0] = from.masses[0];
}

// Room for windows that may not be taken.
class Spares {
 public:
  Windows::Drawn like(const Windows::Drawn& out, size_t count, size_t length) {
    seqs_.resize(count * length);
    masses_.resize(count);
    rows_.resize(out.rows.empty() ? 0 : seqs_.size());
    return {seqs_, masses_, rows_, out.kept};
  }

 private:
  std::vector<int64_t> seqs_;
  std::vector<float> masses_;
  std::vector<const std::byte*> rows_;
};

}  // namespace

std::vector<bool> Windows::follow(const WindowRule& rule, std::span<const int64_t> starts,
                                  size_t longest_time, const Drawn& out) {
  std::vector<uint32_t> counts(starts.size());
  const size_t row_bytes = worker_group_.rows().snapshot().schema()->row_bytes;
  const WorkerGroup::Work work{
      .items = starts.size(), .rows_each = rule.length, .longest_slice = RowGroup::most_steps(row_bytes)};
  const auto follow_slice = [&](Worker& worker, size_t begin, size_t end) {
    KeptRows::Keeper keeper(out.kept);
    const auto note = [&](size_t chain, size_t nth, const RowRef& place, const std::byte* row) {
      if (nth == 0 && rule.time_of(load<RowHeader>(row)) + rule.length - 1 > longest_time) return false;
      const size_t at = (begin + chain) * rule.length + nth;
      out.seqs[at] = static_cast<int64_t>(place.seq());
      if (!out.rows.empty()) out.rows[at] = keeper.keep(place, row);
      counts[begin + chain] = nth + 1;
      return true;
    };
    Chains(worker.rows, rule.length, rule.across_episodes).follow(starts.subspan(begin, end - begin), note);
  };
  worker_group_.run(work, follow_slice);
  std::vector<bool> taken(starts.size());
  for (size_t i = 0; i < counts.size(); ++i) {
    taken[i] = rule.pad || counts[i] == rule.length;
    waste_ += taken[i] ? 0 : kRandomRowCost + counts[i];
    if (!taken[i]) continue;
    const size_t first = i * rule.length + counts[i];
    std::fill_n(out.seqs.data() + first, rule.length - counts[i], kPadding);
    if (!out.rows.empty()) std::fill_n(out.rows.data() + first, rule.length - counts[i], nullptr);
  }
  return taken;
}

// Whether a draw's failed starts have cost far more than its windows, and than the list's upkeep would.
bool Windows::outweighs_list(const WindowRule& rule, size_t windows) const {
  const Snapshot& snapshot = worker_group_.rows().snapshot();
  const uint64_t buffered = snapshot.end_seq() - snapshot.committed_end_seq();
  const uint64_t upkeep = kRandomRowCost * snapshot.table().segments() + buffered;
  return waste_ > upkeep + 2 * windows * (kRandomRowCost + rule.length);
}

// Preparing the list reads the whole store, so it waits until failed starts have cost as much.
bool Windows::may_ask_list(const WindowRule& rule, Listing listing) const {
  return list_.is_prepared(rule) ||
         (listing == Listing::any && waste_unlisted_ + waste_ >= worker_group_.rows().snapshot().size());
}

// Tries the starts in rounds, which take the same windows as trying one start after the other would.
size_t Windows::try_starts(const WindowRule& rule, size_t most_tries, const NextStarts& next_starts,
                           const Drawn& out, Listing listing) {
  const size_t wanted = out.masses.size();
  waste_ = 0;
  std::vector<int64_t> starts;
  std::vector<float> masses;
  Spares spares;
  std::function<bool(uint64_t)> may_start;
  size_t found = 0;
  size_t longest = SIZE_MAX;
  for (size_t tries = 0, round = 0; found < wanted; tries += round, check_interrupt()) {
    const size_t missing = wanted - found;
    const size_t likely_needed = tries == 0 ? missing : missing * tries / (found + 1) + 1;
    round = std::min({std::max(missing, std::min(likely_needed, kMaxSpareSteps / rule.length)),
                      std::min(most_tries, kTriesPerWindow * (found + 4)) - tries});
    if (round == 0) break;
    if (!may_start && outweighs_list(rule, wanted) && may_ask_list(rule, listing)) {
      waste_unlisted_ = 0;
      may_start = list_.start_test(rule);
    }
    starts.resize(round);
    masses.resize(round);
    next_starts(starts, masses);
    size_t kept = 0;
    for (size_t i = 0; i < round; ++i) {
      if (may_start && !may_start(starts[i])) continue;
      starts[kept] = starts[i];
      masses[kept++] = masses[i];
    }
    const Drawn tried =
        kept > missing ? spares.like(out, kept, rule.length) : from_window(out, found, rule.length);
    std::copy_n(masses.begin(), kept, tried.masses.begin());
    const std::vector<bool> taken = follow(rule, std::span(starts).first(kept), longest, tried);
    for (size_t i = 0; i < taken.size() && found < wanted; ++i) {
      if (!taken[i]) continue;
      copy_window(from_window(tried, i, rule.length), from_window(out, found++, rule.length), rule.length);
    }
    if (tries == 0 && found < wanted && !rule.pad)
      longest = longest_time(worker_group_.rows().snapshot(), rule);
  }
  if (!may_start && outweighs_list(rule, wanted)) waste_unlisted_ += waste_;
  return found;
}

bool Windows::draw(const WindowRule& rule, const Selector& selector, Random& random, const Drawn& out,
                   Listing listing) {
  const auto draw_starts = [&](std::span<int64_t> starts, std::span<float> masses) {
    selector.draw(random, starts, masses);
  };
  const size_t found = try_starts(rule, SIZE_MAX, draw_starts, out, listing);
  if (found == out.masses.size()) return true;
  if (listing == Listing::only_prepared && !list_.is_prepared(rule)) return false;
  const Drawn rest = from_window(out, found, rule.length);
  std::vector<int64_t> starts(rest.masses.size());
  list_.draw(rule, selector, random, starts, rest.masses);
  if (!std::ranges::all_of(follow(rule, starts, SIZE_MAX, rest), std::identity()))
    fail<CorruptError>("a link between steps is missing");
  return true;
}

bool Windows::draw_among(const WindowRule& rule, std::span<const int64_t> starts,
                         std::span<const float> start_masses, const Drawn& out) {
  size_t taken = 0;
  const auto take_starts = [&](std::span<int64_t> seqs, std::span<float> masses) {
    std::ranges::copy(starts.subspan(taken, seqs.size()), seqs.begin());
    std::ranges::copy(start_masses.subspan(taken, seqs.size()), masses.begin());
    taken += seqs.size();
  };
  return try_starts(rule, starts.size(), take_starts, out, Listing::any) == out.masses.size();
}

}  // namespace replaydb
