#include "sampling/reader_pool.h"

namespace replaydb {
namespace {

// The pool keeps this many idle contexts. The budget does not count the buffers of this many calling threads
// either.
constexpr size_t kMaxIdleContexts = 4;

}  // namespace

ReadScope::ReadScope(ReaderPool& pool)
    : pool_(pool),
      priorities_(pool.priorities_),
      snapshot_(pool.snapshots_.current()),
      cache_guard_(pool.snapshots_.cache()),
      context_(pool.lend()) {
  context_->worker_group.use(snapshot_.get());
}

ReadScope::~ReadScope() {
  context_->gatherer.leave_undecoded(nullptr);
  context_->gatherer.resize_by(nullptr);
  const auto [pieces, misses] = context_->worker_group.finish();
  SharedIndex::Activity& activity = pool_.resources_.index.activity;
  if (pieces > misses) activity.cache_hits += pieces - misses;
  if (misses > 0) activity.cache_misses += misses;
  pool_.take_back(context_);
}

const ArrayPool& ReadScope::arrays() const { return pool_.resources_.budget->arrays(); }

void ReadScope::use_threads(size_t threads, size_t more_bytes_each) {
  const auto attempt = [&] { return try_to_use_threads(threads, more_bytes_each); };
  if (!attempt()) poll_until(attempt);
}

bool ReadScope::try_to_use_threads(size_t threads, size_t more_bytes_each) {
  return pool_.reserve_threads(*context_, threads - 1,
                               Worker::most_bytes(*snapshot_->schema()) + more_bytes_each);
}

void ReadScope::use_newest() { use(pool_.snapshots_.current()); }

void ReadScope::use(const SnapshotRef& snapshot) {
  if (snapshot == snapshot_) return;
  context_->worker_group.use(snapshot.get());
  snapshot_ = snapshot;
}

ReaderPool::ReaderPool(HandleResources& resources, Snapshots& snapshots, Priorities& priorities,
                       Writer& writer)
    : resources_(resources), snapshots_(snapshots), priorities_(priorities), writer_(writer) {
  idle_.reserve(kMaxIdleContexts);
}

std::unique_ptr<ReadContext> ReaderPool::lend() {
  const Lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<ReadContext>(snapshots_.cache(), resources_.budget->arrays());
  std::unique_ptr<ReadContext> context = std::move(idle_.back());
  idle_.pop_back();
  return context;
}

// All buffers that the call may use are counted until the call ends. Idle contexts give up their helpers to
// make room.
bool ReaderPool::reserve_threads(ReadContext& context, size_t helpers, size_t bytes_each) {
  const uint64_t limit = resources_.budget->helpers_limit();
  const Lock lock(mutex_);
  helper_bytes_ -= std::exchange(context.helpers, {}).bytes();
  const size_t own_bytes = context.caller_bytes || uncounted_callers_ < kMaxIdleContexts ? 0 : bytes_each;
  for (const auto& idle : idle_) {
    if (helper_bytes_ + own_bytes + helpers * bytes_each <= limit) break;
    idle->worker_group.set_size(1);
    helper_bytes_ -= std::exchange(idle->helpers, {}).bytes();
  }
  if (helper_bytes_ + own_bytes > limit) {
    context.worker_group.set_size(1);
    return false;
  }
  if (!context.caller_bytes) {
    context.caller_bytes = own_bytes;
    context.worker_group.allow_kept_rows(own_bytes == 0);
    helper_bytes_ += own_bytes;
    uncounted_callers_ += own_bytes == 0 ? 1 : 0;
  }
  context.helpers = {std::min(helpers, (limit - helper_bytes_) / bytes_each), bytes_each};
  helper_bytes_ += context.helpers.bytes();
  context.worker_group.set_size(1 + context.helpers.count);
  return true;
}

void ReaderPool::take_back(std::unique_ptr<ReadContext>& context) noexcept {
  const Lock lock(mutex_);
  const bool is_kept = idle_.size() < kMaxIdleContexts;
  listed_bytes_ -= context->listed_bytes;
  context->listed_bytes = is_kept ? context->windows.list().bytes() : 0;
  listed_bytes_ += context->listed_bytes;
  // The list that was just used always stays, since its ReadContext is the next to be lent.
  for (const auto& older : idle_) {
    if (context->listed_bytes == 0 || listed_bytes_ <= resources_.budget->window_lists_limit()) break;
    older->windows.list().forget();
    listed_bytes_ -= std::exchange(older->listed_bytes, 0);
  }
  resources_.budget->set(MemoryBudget::Use::window_lists, listed_bytes_);
  const auto caller_bytes = std::exchange(context->caller_bytes, {});
  uncounted_callers_ -= caller_bytes == 0U ? 1 : 0;
  helper_bytes_ -= caller_bytes.value_or(0) + context->helpers.bytes();
  context->helpers.count = is_kept ? context->worker_group.helpers() : 0;
  context->worker_group.set_size(1 + context->helpers.count);
  helper_bytes_ += context->helpers.bytes();
  resources_.budget->set_helper_bytes(helper_bytes_);
  if (is_kept) idle_.push_back(std::move(context));
}

void ReaderPool::note_draw(uint64_t samples) {
  resources_.index.activity.sampled += samples;
  snapshots_.fit_cache();
  resources_.index.publish(resources_.locks);
}

}  // namespace replaydb
