#include "remote/sharded_draw.h"

#include <numeric>

#include "base/random.h"
#include "priority/power.h"

namespace replaydb {
namespace {

constexpr double kMaxSpareRows = 0.1;  // as a share of the draw's rows
// The margin around a forecast bound is this many times the drift.
constexpr double kDriftsCovered = 3;
constexpr double kDriftKept = 0.9;  // the drift decays by this factor with each draw
constexpr size_t kBytesAtOnce = 4 * kMiB;
constexpr size_t kMaxForecasts = 64;

}  // namespace

void ShardSampler::forget_masses() {
  const Lock lock(mutex_);
  forecasts_.clear();
}

ShardedDraw::ShardedDraw(std::shared_ptr<ShardSampler> sampler, Request request, size_t batches,
                         uint64_t seed)
    : sampler_(std::move(sampler)),
      request_(std::move(request)),
      seed_(seed),
      replies_(sampler_->shards_),
      next_rows_(sampler_->shards_) {
  require(batches >= 1 && batches <= kMaxCallSteps / request_.samples(),
          "one round may draw {} steps, got {} batches of {}; lower prefetch", kMaxCallSteps, batches,
          request_.samples());
  Random random(seed);
  fractions_.resize(batches * request_.n);
  for (double& fraction : fractions_) fraction = random.fraction();
  ask_by_forecast();
}

void ShardedDraw::ask_by_forecast() {
  const size_t shards = replies_.size();
  if (shards == 1) return void(asked_[0] = fractions_.size());
  Lock lock(sampler_->mutex_);
  const auto [ends, drift] = sampler_->forecasts_[kind()];
  lock.unlock();
  // A seeded draw has no margin, because which windows a shard draws depends on how many it is asked for.
  const double margin =
      request_.seed ? 0
                    : std::min(kDriftsCovered * drift, kMaxSpareRows / 2 / static_cast<double>(shards - 1));
  std::vector<size_t> rows(shards);
  for (const double fraction : ends.empty() ? std::span<const double>() : fractions_) {
    for (size_t shard = std::ranges::upper_bound(ends, fraction - margin) - ends.begin(); shard < shards;
         ++shard) {
      ++rows[shard];
      if (ends[shard] > fraction + margin) break;
    }
  }
  for (size_t shard = 0; shard < shards; ++shard) asked_[shard] = rows[shard];
}

std::map<size_t, Bytes> ShardedDraw::draw_requests() const {
  if (asked_.empty() && sources_.empty()) {
    const DrawReply* fullest = nullptr;
    for (const auto& arrived : replies_) {
      if (arrived && (fullest == nullptr || arrived->reply().steps > fullest->steps))
        fullest = &arrived->reply();
    }
    if (fullest == nullptr) fail<EmptyError>("no shard answered; see stats()['missing']");
    fail<EmptyError>("no shard can be sampled; the fullest one says: {}", fullest->why_empty);
  }
  DrawRequest draw_request{.request = request_, .is_only_shard = replies_.size() == 1};
  for (const FieldOffsets& offsets : request_.offsets) draw_request.offsets.push_back({offsets});
  std::map<size_t, Bytes> draw_requests;
  for (const auto& [shard, rows] : asked_) {
    draw_request.request.n = static_cast<int64_t>(rows);
    draw_request.request.seed = Random::derive(seed_, shard);
    draw_requests[shard] = encode_record(draw_request);
  }
  return draw_requests;
}

// The first replies settle the masses. A later reply changes a mass only if its shard has gone or become
// empty, so the rounds of requests come to an end.
void ShardedDraw::take(const Messages& replies) {
  const bool is_first = masses_.empty();
  masses_.resize(replies_.size());
  for (const auto& [shard, rows] : asked_) {
    const auto found = replies.find(shard);
    replies_[shard].reset();
    const DrawReply* reply =
        found != replies.end() ? &replies_[shard].emplace(found->second).reply() : nullptr;
    const double mass = reply != nullptr ? reply->total_mass : 0;
    if (mass > 0 && reply->rows != rows) fail<CorruptError>("shard {} has answered another request", shard);
    if (is_first || mass == 0) masses_[shard] = mass;
  }
  if (is_first) note_forecast();
  assign_rows();
  const ReceivedReply* first = nullptr;
  for (const auto& arrived : replies_) {
    if (!arrived || arrived->reply().rows == 0) continue;
    first != nullptr ? first->check_alike(*arrived) : void(first = &*arrived);
  }
}

// Returns where each shard's interval of [0, 1) ends, or nothing if no shard has any mass. The last shard
// that has mass ends at exactly 1.
std::vector<double> ShardedDraw::bounds() const {
  std::vector<double> ends(masses_.size());
  std::partial_sum(masses_.begin(), masses_.end(), ends.begin());
  const double total = ends.back();
  for (double& end : ends) end /= total;
  return total > 0 ? ends : std::vector<double>();
}

void ShardedDraw::note_forecast() {
  std::vector<double> ends = bounds();
  const Lock lock(sampler_->mutex_);
  if (sampler_->forecasts_.size() > kMaxForecasts) sampler_->forecasts_.clear();
  ShardSampler::Forecast& forecast = sampler_->forecasts_[kind()];
  forecast.drift *= kDriftKept;
  for (size_t i = 0; i < std::min(ends.size(), forecast.bounds.size()); ++i)
    forecast.drift = std::max(forecast.drift, std::abs(ends[i] - forecast.bounds[i]));
  forecast.bounds = std::move(ends);
}

void ShardedDraw::assign_rows() {
  const std::vector<double> ends = bounds();
  asked_.clear();
  sources_.clear();
  if (ends.empty()) return;
  std::vector<size_t> owed(ends.size());
  for (const double fraction : fractions_)
    ++owed[sources_.emplace_back(std::ranges::upper_bound(ends, fraction) - ends.begin())];
  for (size_t shard = 0; shard < owed.size(); ++shard) {
    if (owed[shard] == 0) continue;
    const uint64_t rows = replies_[shard]->reply().rows;
    if (request_.seed ? rows != owed[shard] : rows < owed[shard]) asked_[shard] = owed[shard];
  }
}

std::vector<Batch> ShardedDraw::next_batches() {
  require(asked_.empty(), "a draw needs its replies before it has batches");
  std::vector<Batch> batches;
  for (size_t bytes = 0; bytes < kBytesAtOnce && rows_taken_ < sources_.size();) {
    for (const Column& column : batches.emplace_back(next_batch()).columns) bytes += column.values.bytes();
  }
  return batches;
}

Batch ShardedDraw::next_batch() {
  std::vector<Assembler::Share> by_shard(replies_.size());
  for (size_t place = 0; std::cmp_less(place, request_.n); ++place)
    by_shard[sources_[rows_taken_++]].places.push_back(place);
  std::vector<Assembler::Share> shares;
  std::vector<size_t> shards;
  for (size_t shard = 0; shard < by_shard.size(); ++shard) {
    if (by_shard[shard].places.empty()) continue;
    Assembler::Share& share = shares.emplace_back(std::move(by_shard[shard]));
    share.reply = &*replies_[shard];
    share.first_row = std::exchange(next_rows_[shard], next_rows_[shard] + share.places.size());
    shards.push_back(shard);
  }
  Batch batch = sampler_->assembler_.assemble(shares);
  for (size_t i = 0; i < shares.size(); ++i) make_global(batch, shards[i], shares[i].places);
  return batch;
}

// Makes ids unique across the shards, and weights relative to the least mass of all shards.
void ShardedDraw::make_global(Batch& batch, size_t shard, std::span<const size_t> places) const {
  const double own = replies_[shard]->reply().least_mass;
  double least = own;
  for (const auto& other : replies_) {
    if (other && other->reply().least_mass > 0) least = std::min(least, other->reply().least_mass);
  }
  const auto factor = own > least ? static_cast<float>(power(own / least, -request_.beta)) : 1.0F;
  const auto ids = batch.ids.as<int64_t>();
  const auto weights = batch.weights.as<float>();
  const size_t steps = ids.size() / weights.size();
  for (const size_t place : places) {
    weights[place] *= factor;
    for (int64_t& id : ids.subspan(place * steps, steps))
      id = id < 0 ? id : id * std::ssize(replies_) + static_cast<int64_t>(shard);
  }
}

std::pair<double, std::vector<size_t>> ShardedDraw::largest_priority_and_stale_shards() const {
  double largest = 0;
  for (const auto& arrived : replies_)
    largest = std::max(largest, arrived ? arrived->reply().largest_priority : 0);
  std::vector<size_t> behind;
  for (size_t shard = 0; shard < replies_.size(); ++shard) {
    if (replies_[shard] && replies_[shard]->reply().largest_priority < largest) behind.push_back(shard);
  }
  return {largest, behind};
}

}  // namespace replaydb
