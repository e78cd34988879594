#include "sampling/reader_pool.h"

namespace replaydb {
namespace {

// The budget does not count the buffers of that many callers' own threads.
constexpr size_t kMaxIdleReaders = 4;

}  // namespace

ReadScope::ReadScope(ReaderPool& readers)
    : readers_(readers),
      priorities_(readers.priorities_),
      snapshot_(readers.snapshots_.current()),
      visit_(readers.resources_.cache),
      reader_(readers.lend()) {
  reader_->worker_group.use(snapshot_.get());
}

ReadScope::~ReadScope() {
  reader_->gatherer.leave_undecoded(nullptr);
  const auto [pieces, misses] = reader_->worker_group.finish();
  SharedIndex::Activity& activity = readers_.resources_.index.activity;
  if (pieces > misses) activity.cache_hits += pieces - misses;
  if (misses > 0) activity.cache_misses += misses;
  readers_.take_back(reader_);
}

const ArrayPool& ReadScope::arrays() const { return readers_.resources_.budget->arrays(); }

void ReadScope::use_threads(size_t threads) {
  if (!try_to_use_threads(threads)) poll_until([&] { return try_to_use_threads(threads); });
}

bool ReadScope::try_to_use_threads(size_t threads) {
  return readers_.reserve_threads(*reader_, threads - 1, Worker::most_bytes(*snapshot_->schema()));
}

void ReadScope::use_newest() { use(readers_.snapshots_.current()); }

void ReadScope::use(const SnapshotRef& snapshot) {
  if (snapshot == snapshot_) return;
  reader_->worker_group.use(snapshot.get());
  snapshot_ = snapshot;
}

ReaderPool::ReaderPool(HandleResources& resources, Snapshots& snapshots, Priorities& priorities,
                       Writer& writer)
    : resources_(resources), snapshots_(snapshots), priorities_(priorities), writer_(writer) {
  idle_.reserve(kMaxIdleReaders);
}

std::unique_ptr<ReadContext> ReaderPool::lend() {
  const Lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<ReadContext>(resources_.cache, resources_.budget->arrays());
  std::unique_ptr<ReadContext> reader = std::move(idle_.back());
  idle_.pop_back();
  return reader;
}

// All that it may use is counted until the call ends. Idle Readers give theirs up for it.
bool ReaderPool::reserve_threads(ReadContext& reader, size_t helpers, size_t bytes_each) {
  const uint64_t limit = resources_.budget->helpers_limit();
  const Lock lock(mutex_);
  helper_bytes_ -= std::exchange(reader.helpers, {}).bytes();
  const size_t own_bytes = reader.caller_bytes || free_callers_ < kMaxIdleReaders ? 0 : bytes_each;
  for (const auto& idle : idle_) {
    if (helper_bytes_ + own_bytes + helpers * bytes_each <= limit) break;
    idle->worker_group.set_size(1);
    helper_bytes_ -= std::exchange(idle->helpers, {}).bytes();
  }
  if (helper_bytes_ + own_bytes > limit) {
    reader.worker_group.set_size(1);
    return false;
  }
  if (!reader.caller_bytes) {
    reader.caller_bytes = own_bytes;
    reader.worker_group.allow_kept_rows(own_bytes == 0);
    helper_bytes_ += own_bytes;
    free_callers_ += own_bytes == 0 ? 1 : 0;
  }
  reader.helpers = {std::min(helpers, (limit - helper_bytes_) / bytes_each), bytes_each};
  helper_bytes_ += reader.helpers.bytes();
  reader.worker_group.set_size(1 + reader.helpers.count);
  return true;
}

void ReaderPool::take_back(std::unique_ptr<ReadContext>& reader) noexcept {
  const Lock lock(mutex_);
  const bool stays = idle_.size() < kMaxIdleReaders;
  listed_bytes_ -= reader->listed_bytes;
  reader->listed_bytes = stays ? reader->windows.list().bytes() : 0;
  listed_bytes_ += reader->listed_bytes;
  // The list that was just used always stays, since its ReadContext is the next to be lent.
  for (const auto& older : idle_) {
    if (reader->listed_bytes == 0 || listed_bytes_ <= resources_.budget->window_lists_limit()) break;
    older->windows.list().forget();
    listed_bytes_ -= std::exchange(older->listed_bytes, 0);
  }
  resources_.budget->set(MemoryBudget::Use::window_lists, listed_bytes_);
  const auto caller_bytes = std::exchange(reader->caller_bytes, {});
  free_callers_ -= caller_bytes == 0U ? 1 : 0;
  helper_bytes_ -= caller_bytes.value_or(0) + reader->helpers.bytes();
  reader->helpers.count = stays ? reader->worker_group.helpers() : 0;
  reader->worker_group.set_size(1 + reader->helpers.count);
  helper_bytes_ += reader->helpers.bytes();
  resources_.budget->set(MemoryBudget::Use::helpers,
                         helper_bytes_ - std::min(helper_bytes_, MemoryBudget::kFreeHelperBytes));
  if (stays) idle_.push_back(std::move(reader));
}

void ReaderPool::note_draw(uint64_t samples) {
  resources_.index.activity.sampled += samples;
  snapshots_.fit_cache();
  resources_.index.publish(resources_.locks);
}

}  // namespace replaydb
