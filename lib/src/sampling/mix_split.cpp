#include "sampling/mix_split.h"

#include <numeric>

#include "base/permutation.h"
#include "base/waiting.h"
#include "sampling/windows.h"

namespace replaydb {
namespace {

// Lays the sources' `extent` end to end, and counts into which source each of `n` points falls.
template <class T>
std::vector<int64_t> count_points(std::span<const Masses> sources, T Masses::*extent, int64_t n,
                                  auto&& point) {
  std::vector<T> ends;
  for (T end = 0; const Masses& source : sources) ends.push_back(end += source.*extent);
  std::vector<int64_t> counts(sources.size());
  for (int64_t i = 0; i < n; ++i) ++counts[std::ranges::upper_bound(ends, point(i)) - ends.begin()];
  return counts;
}

// Splits as a uniform draw without replacement would. The sources must have `n` steps between them.
std::vector<int64_t> split_distinct(std::span<const Masses> sources, int64_t n, Random& random) {
  const Permutation order(pooled(sources).steps, random.next());
  return count_points(sources, &Masses::steps, n, [&](int64_t i) { return order[i]; });
}

}  // namespace

std::vector<int64_t> split_by_shares(std::span<const MixSource> sources, int64_t n) {
  double total = 0;
  for (const MixSource& source : sources) total += source.share;
  std::vector<int64_t> counts;
  std::vector<double> remainders;
  for (const MixSource& source : sources) {
    const double exact = static_cast<double>(n) * (source.share / total);
    counts.push_back(static_cast<int64_t>(exact));
    remainders.push_back(std::round((exact - std::floor(exact)) * 1e9));
  }
  for (int64_t left = n - std::reduce(counts.begin(), counts.end()); left > 0; --left) {
    const auto largest = std::ranges::max_element(remainders);
    ++counts[largest - remainders.begin()];
    *largest = -1;
  }
  return counts;
}

std::vector<int64_t> split_by_masses(std::span<const Masses> sources, int64_t n, Random& random) {
  const double total = pooled(sources).total;
  const double last = std::nextafter(total, 0.0);
  return count_points(sources, &Masses::total, n,
                      [&](int64_t) { return std::min(random.fraction() * total, last); });
}

std::vector<Masses> masses_of(std::span<const MixSource> sources, const Request& request) {
  std::vector<Masses> masses(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) masses[i] = sources[i].sampler.source()->masses(request);
  return masses;
}

Masses pooled(std::span<const Masses> sources) {
  Masses all;
  for (const Masses& source : sources) {
    all.steps += source.steps;
    all.total += source.total;
    if (source.least > 0 && (all.least == 0 || source.least < all.least)) all.least = source.least;
    all.largest_priority = std::max(all.largest_priority, source.largest_priority);
  }
  return all;
}

PooledSplit::PooledSplit(std::span<const MixSource> sources, const Request& request)
    : sources_(sources), request_(request) {
  padded_.length = request.length;
  padded_.across_episodes = request.across_episodes;
  padded_.last = request.last;
  padded_.pad = true;
  padded_.fields.emplace();
  padded_.is_counted = false;
  steps_ = masses_of(sources, padded_);
  const Masses all = pooled(steps_);
  if (all.total == 0) fail<EmptyError>("no source of the mix has a step to draw; add steps");
  if (!request.replace && std::cmp_less(all.steps, request.n)) {
    fail<EmptyError>(
        "the mix has {} steps to draw from, not {} distinct ones; draw fewer, or with replacement", all.steps,
        request.n);
  }
}

std::optional<std::vector<int64_t>> PooledSplit::draw(Random& random) const {
  if (request_.needs_whole_windows()) return split_windows(random);
  return (request_.replace ? split_by_masses : split_distinct)(steps_, request_.n, random);
}

// Tries random starts among all steps, as one store does, and counts the valid ones of each source. Only
// where they are rare does it ask for the windows' masses, which takes a list of all windows.
std::optional<std::vector<int64_t>> PooledSplit::split_windows(Random& random) const {
  std::vector<int64_t> counts(sources_.size());
  const auto add = [&](const std::vector<int64_t>& more) {
    std::ranges::transform(counts, more, counts.begin(), std::plus());
  };
  int64_t found = 0;
  for (int64_t tried = 0; found < request_.n && tried < int64_t{kTriesPerWindow} * (found + 4);
       check_interrupt()) {
    const int64_t missing = request_.n - found;
    const int64_t likely_needed = missing * (tried / (found + 1) + 1) * 5 / 4 + 4;
    const int64_t tries = std::min(likely_needed, int64_t{kMaxSpareSteps} / *request_.length + 1);
    std::vector<Masses> valid(sources_.size());
    for (size_t i = 0; const int64_t own : split_by_masses(steps_, tries, random)) {
      valid[i].steps = own > 0 ? try_starts(i, own, random) : 0;
      ++i;
    }
    const int64_t taken = std::min(missing, static_cast<int64_t>(pooled(valid).steps));
    add(split_distinct(valid, taken, random));
    found += taken;
    tried += tries;
  }
  if (found == request_.n) return counts;
  const std::vector<Masses> windows = masses_of(sources_, request_);
  if (pooled(windows).total == 0) return {};
  add(split_by_masses(windows, request_.n - found, random));
  return counts;
}

// Returns how many of so many random starts begin a whole window.
uint64_t PooledSplit::try_starts(size_t source, int64_t tries, Random& random) const {
  Request request = padded_;
  request.n = tries;
  request.seed = random.next();
  const Batch batch = sources_[source].sampler.source()->draw(request);
  const auto mask = batch.mask.as<bool>();
  uint64_t whole = 0;
  for (size_t end = *request.length; end <= mask.size(); end += *request.length)
    whole += mask[end - 1] ? 1 : 0;
  return whole;
}

}  // namespace replaydb
