#include "sampling/mix_split.h"

#include <numeric>

#include "base/permutation.h"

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

std::vector<int64_t> split_distinct(std::span<const Masses> sources, int64_t n, Random& random) {
  const Permutation order(pooled(sources).steps, random.next());
  return count_points(sources, &Masses::steps, n, [&](int64_t i) { return order[i]; });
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

}  // namespace replaydb
