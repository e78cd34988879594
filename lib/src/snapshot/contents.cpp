#include "snapshot/contents.h"

#include "base/waiting.h"
#include "lmdb/directory.h"

namespace replaydb {
namespace {

// A writer may die between its commit and its note in the index.
constexpr double kPollSeconds = 0.05;

}  // namespace

Contents::Contents(const Path& directory, const Options& options, const SharedIndex& index,
                   const Locks& locks, const MemoryBudget& budget)
    : directory_(directory),
      options_(options),
      index_(index),
      loader_(directory, {.checkpoint = options.checkpoint,
                          .table_bytes = budget.table_limit(),
                          .locks = &locks,
                          .is_frozen = options.snapshot}),
      table_budget_(loader_.table_budget()),
      open_store_(OpenStore::of(directory, loader_.state()->root.store_id)),
      current_(loader_.state()) {
  const Lock lock(mutex_);
  show_state();
}

std::optional<uint64_t> Contents::commit_mark() const {
  const auto shared = sole_writer_ ? std::optional<uint64_t>(0) : index_.commit_mark();
  return shared ? std::optional(*shared << 32 ^ open_store_->commits()) : std::nullopt;
}

void Contents::refresh(Freshness freshness) {
  const auto is_fresh = [&] {
    return freshness == Freshness::announced && coarse_seconds() - loaded_at_ < kPollSeconds &&
           commit_mark() == loaded_mark_.load();
  };
  if (is_fresh()) return;
  const Lock lock(mutex_);
  if (!own_commit_ && !is_fresh()) load();
}

void Contents::load() {
  index_.follow_replacement();
  const auto mark = commit_mark();
  const double now = coarse_seconds();
  try {
    const Uninterruptible mutex_is_held;
    std::unique_lock durable(open_store_->generation_gate(), std::defer_lock);
    if (options_.mode != Mode::read) durable.lock();
    loader_.refresh();
  } catch (const CorruptError& error) {
    fail_damaged(directory_, error.what());
  }
  schedule_point("between loading a commit and showing it");
  show_state();
  loaded_mark_ = mark.value_or(0);
  loaded_at_ = now;
}

void Contents::show_state() {
  const StateRef& state = loader_.state();
  const StateRef earlier = current_.committed();
  if (earlier != state) current_.show(state);
  const auto drops_of = [](const StateRef& of) { return of->version().changes[Kind::drops].digest; };
  // Steps that are dropped at the ring's beginning need no record.
  const bool has_shrunk = state->version().steps() < earlier->version().steps() && !state->root.max_disk;
  drops_seen_ += drops_of(state) != drops_of(earlier) || has_shrunk ? 1 : 0;
  summary_bytes_ = state->table.summary_bytes() + state->changes.memory_bytes();
  generation_ = state->generation;
  check_settings(state->root);
}

bool Contents::is_damage(const SegmentError& error) {
  const Lock lock(mutex_);
  if (!own_commit_) load();
  try {
    const Uninterruptible mutex_is_held;
    if (loader_.is_damage(error)) return true;
  } catch (const CorruptError& worse) {
    fail_damaged(directory_, worse.what());
  }
  show_state();
  return false;
}

void Contents::check_settings(const Root& root) const {
  const auto differs = [&](const char* name, double has, std::optional<double> got) {
    if (got && *got != has)
      fail<SchemaError>("store {} has {} {}, not {}; pass the stored value", quote(directory_.native()), name,
                        has, *got);
  };
  if (!root.priorities) return;
  differs("priority_alpha", root.priorities->alpha, options_.priority_alpha);
  differs("priority_eps", root.priorities->eps, options_.priority_eps);
}

Contents::OwnCommit::OwnCommit(Contents& contents) : contents_(contents) {
  const Lock lock(contents.mutex_);
  contents.load();
  contents.own_commit_ = true;
}

Contents::OwnCommit::~OwnCommit() {
  const Lock lock(contents_.mutex_);
  contents_.own_commit_ = false;
}

void Contents::OwnCommit::announce() {
  schedule_point("between a commit and its announcement");
  contents_.index_.announce_commit();
  contents_.open_store_->note_commit();
}

void Contents::OwnCommit::show() {
  const Lock lock(contents_.mutex_);
  contents_.load();
}

}  // namespace replaydb
