#include "snapshot/snapshots.h"

#include "lmdb/directory.h"
#include "shared/heartbeat.h"

namespace replaydb {
namespace {

// A writer may die between its commit and its announcement, so handles also look for commits this often.
constexpr double kPollSeconds = 0.05;

}  // namespace

Snapshots::Snapshots(HandleResources& resources)
    : resources_(resources),
      loader_(resources.directory, {.checkpoint = resources.options.checkpoint,
                                    .table_bytes = resources.budget->table_limit(),
                                    .locks = &resources.locks,
                                    .is_frozen = resources.options.snapshot}),
      table_budget_(loader_.table_budget()),
      open_store_(OpenStore::of(resources.directory, loader_.state()->root.store_id)),
      cache_share_(open_store_->cache(), resources.budget->total_bytes()),
      state_(loader_.state()) {
  const Lock lock(loader_mutex_);
  adopt_loaded_state();
}

SnapshotRef Snapshots::current() const {
  const Lock lock(current_mutex_);
  if (!current_) current_ = std::make_shared<const Snapshot>(state_, write_buffers_, rows_committed_);
  return current_;
}

StateRef Snapshots::committed() const {
  const Lock lock(current_mutex_);
  return state_;
}

// Returns a number that changes with each commit. Only this process can commit beside a sole writer, so a
// sole writer need not read the shared index.
std::optional<uint64_t> Snapshots::commit_mark() const {
  const auto shared = is_sole_writer_ ? std::optional<uint64_t>(0) : resources_.index.commit_mark();
  return shared ? std::optional(*shared << 32 ^ open_store_->commits()) : std::nullopt;
}

void Snapshots::refresh(Freshness freshness) {
  const auto is_fresh = [&] {
    return freshness == Freshness::announced && coarse_seconds() - loaded_at_ < kPollSeconds &&
           commit_mark() == loaded_mark_.load();
  };
  if (is_fresh()) return;
  const Lock lock(loader_mutex_);
  if (!is_committing_ && !is_fresh()) load();
}

void Snapshots::load() {
  resources_.index.follow_replacement();
  const auto mark = commit_mark();
  const double now = coarse_seconds();
  try {
    const Uninterruptible mutex_is_held;
    std::unique_lock durable(open_store_->generation_gate(), std::defer_lock);
    if (resources_.options.mode != Mode::read) durable.lock();
    loader_.refresh();
  } catch (const CorruptError& error) {
    fail_damaged(resources_.directory, error.what());
  }
  schedule_point("between loading a commit and showing it");
  adopt_loaded_state();
  loaded_mark_ = mark.value_or(0);
  loaded_at_ = now;
}

void Snapshots::adopt_loaded_state() {
  const StateRef& state = loader_.state();
  const StateRef earlier = committed();
  if (earlier != state) switch_to(state);
  const auto drops_of = [](const StateRef& of) { return of->version().changes[Kind::drops].digest; };
  // Steps that are dropped at the ring's beginning get no drop record.
  const bool has_shrunk = state->version().steps() < earlier->version().steps() && !state->root.max_disk;
  drops_seen_ += drops_of(state) != drops_of(earlier) || has_shrunk ? 1 : 0;
  state_bytes_ = state->table.summary_bytes() + state->table.mapped_bytes() + state->changes.memory_bytes();
  generation_ = state->generation;
  check_settings(state->root);
}

// Makes `state` current. It keeps the write buffers that `state` does not contain yet, unless `state` begins
// a new generation.
void Snapshots::switch_to(StateRef state) {
  // These two are freed after the mutex is unlocked.
  SnapshotRef earlier;
  std::vector<BufferExtent> write_buffers;
  const Lock lock(current_mutex_);
  const Root& root = state->root;
  const auto own = std::ranges::find(root.writers, token_, &WriterSlot::token);
  const bool lost_slot =
      own == root.writers.end() && std::ranges::count(state_->root.writers, token_, &WriterSlot::token) > 0;
  // Whoever began the new generation did not know of this writer, whose write buffers must not vanish
  // silently.
  if (lost_slot && state->generation != state_->generation) fail_unseen_writer(state->data->directory);
  const uint64_t committed = own != root.writers.end() ? own->buffers_committed : 0;
  write_buffers.reserve(write_buffers_.size());
  uint64_t sealed_bytes = 0;
  for (const BufferExtent& extent : write_buffers_) {
    const WriteBuffer::Origin& origin = extent.write_buffer->origin();
    if (origin.generation != state->generation) continue;
    if (origin.number <= committed) {
      rows_committed_ += extent.fill.rows;
    } else {
      write_buffers.push_back(extent);
      sealed_bytes += extent.fill.sealed ? extent.fill.bytes : 0;
    }
  }
  write_buffers_.swap(write_buffers);
  sealed_bytes_ = sealed_bytes;
  if (write_buffers_.empty()) open_bytes_ = 0;
  state_.swap(state);
  earlier.swap(current_);
}

void Snapshots::check_settings(const Root& root) const {
  const auto differs = [&](const char* name, double has, std::optional<double> got) {
    if (got && *got != has)
      fail<SchemaError>("store {} has {} {}, not {}; pass the stored value",
                        quote(resources_.directory.native()), name, has, *got);
  };
  if (!root.priorities) return;
  differs("priority_alpha", root.priorities->alpha, resources_.options.priority_alpha);
  differs("priority_eps", root.priorities->eps, resources_.options.priority_eps);
}

// Returns false if a newer snapshot does not have the failed value at the same offset.
bool Snapshots::is_damage(const ValueCheckError& error) {
  const Lock lock(loader_mutex_);
  if (!is_committing_) load();
  try {
    const Uninterruptible mutex_is_held;
    if (loader_.is_damage(error)) return true;
  } catch (const CorruptError& worse) {
    fail_damaged(resources_.directory, worse.what());
  }
  adopt_loaded_state();
  return false;
}

void Snapshots::report_damage(const CorruptError& error) const {
  fail_damaged(committed()->data->directory, error.what());
}

void Snapshots::fit_cache() const {
  MemoryBudget& budget = *resources_.budget;
  budget.set(MemoryBudget::Use::table, state_bytes_ + table_budget_.used_bytes);
  const uint64_t cached = cache_share_.fit(budget.taken_bytes(), budget.uncharged_bytes());
  const uint64_t buffers = budget.arrays().idle_bytes() + sealed_bytes_ + open_bytes_;
  resources_.index.activity.memory_bytes.store(budget.used_bytes() + cached + buffers,
                                               std::memory_order_relaxed);
}

void Snapshots::commit_as(uint64_t token) {
  const Lock lock(current_mutex_);
  token_ = token;
  is_sole_writer_ = token != 0 && !resources_.options.shared;
}

void Snapshots::publish(const std::shared_ptr<WriteBuffer>& write_buffer) {
  SnapshotRef earlier;
  const Lock lock(current_mutex_);
  if (write_buffer->origin().generation != state_->generation) return;
  if (write_buffers_.empty() || write_buffers_.back().write_buffer != write_buffer) {
    invariant(write_buffers_.empty() || write_buffers_.back().fill.sealed,
              "only the newest write buffer is open");
    write_buffers_.push_back({write_buffer, {}});
  }
  const BufferFill& fill = write_buffers_.back().fill = write_buffer->fill();
  if (fill.sealed) sealed_bytes_ += fill.bytes;
  open_bytes_.store(fill.sealed ? 0 : fill.bytes, std::memory_order_relaxed);
  earlier.swap(current_);
}

std::optional<uint64_t> Snapshots::oldest_buffer() const {
  const Lock lock(current_mutex_);
  return write_buffers_.empty() ? std::nullopt
                                : std::optional(write_buffers_.front().write_buffer->origin().number);
}

Snapshots::OwnCommit::OwnCommit(Snapshots& snapshots) : snapshots_(snapshots) {
  const Lock lock(snapshots.loader_mutex_);
  snapshots.load();
  snapshots.is_committing_ = true;
}

Snapshots::OwnCommit::~OwnCommit() {
  const Lock lock(snapshots_.loader_mutex_);
  snapshots_.is_committing_ = false;
}

void Snapshots::OwnCommit::announce() {
  schedule_point("between a commit and its announcement");
  snapshots_.resources_.index.announce_commit();
  snapshots_.open_store_->note_commit();
}

void Snapshots::OwnCommit::load() {
  const Lock lock(snapshots_.loader_mutex_);
  snapshots_.load();
}

}  // namespace replaydb
