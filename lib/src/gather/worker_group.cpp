#include "gather/worker_group.h"

namespace replaydb {
namespace {

// Work is counted in the bytes that could be copied in its time.
constexpr size_t kRowCost = 200;
constexpr size_t kMissCost = 8 * kKiB;
constexpr size_t kMinTaskCost = 100 * kKiB;
constexpr size_t kMinCostOfWorker = 150 * kKiB;  // enough to pay for waking its thread

}  // namespace

WorkerGroup::WorkerGroup(Cache& cache) : cache_(cache) {
  workers_.push_back(std::make_unique<Worker>(cache));
}

void WorkerGroup::use(const Snapshot* snapshot) {
  snapshot_ = snapshot;
  for (const auto& worker : workers_) {
    worker->rows.use(snapshot);
    worker->frames.forget_snapshot();
  }
}

void WorkerGroup::set_size(size_t workers) {
  size_ = workers;
  workers_.resize(std::min(workers_.size(), workers));
}

// Each worker's share begins with its longest task, for which the disk gets a deep queue, and ends with short
// ones, which even the workers out. A share of 1000 items in slices of 256 is cut into 256, 256, 244, 122, 61
// and so on, until a task would be too short to pay. Returns the number of workers.
size_t WorkerGroup::cut_into_tasks(const Work& work) {
  const size_t reads_each = work.consecutive ? 0 : std::min<size_t>(work.rows_each, 2);
  const size_t cost = work.bytes_each + work.rows_each * kRowCost +
                      static_cast<size_t>(miss_share_ * static_cast<double>(reads_each * kMissCost));
  const size_t workers = std::clamp<size_t>(
      std::min({work.items * cost / kMinCostOfWorker, work.items, work.most_workers}), 1, size_);
  const size_t fewest = (work.consecutive ? 8 : 1) * kMinTaskCost / cost + 1;
  const size_t share = work.items / workers;
  const bool cold = rows().fetcher().cold();
  size_t halving_tasks = 1;
  const size_t whole_slices = workers > 1 ? std::max<size_t>(share / work.longest_slice, 1) - 1 : 0;
  const size_t rest = share - whole_slices * work.longest_slice;
  while (workers > 1 && !cold && rest >> halving_tasks >= fewest) ++halving_tasks;
  task_starts_.clear();
  for (size_t worker = 0; worker < workers; ++worker) {
    size_t start = work.items * worker / workers;
    for (size_t task = 0; task < whole_slices; ++task, start += work.longest_slice)
      task_starts_.push_back(start);
    for (size_t task = 0; task < halving_tasks; ++task) task_starts_.push_back(start + rest - (rest >> task));
  }
  task_starts_.push_back(work.items);
  return workers;
}

void WorkerGroup::run(const Work& work, const Slice& slice) {
  const size_t workers = cut_into_tasks(work);
  while (workers_.size() < workers)
    workers_.emplace_back(std::make_unique<Worker>(cache_))->rows.use(snapshot_);

  pool_.run(task_starts_.size() - 1, workers, [&](size_t task, size_t worker) {
    const size_t end = task_starts_[task + 1];
    for (size_t begin = task_starts_[task]; begin < end; begin += work.longest_slice)
      slice(*workers_[worker], begin, std::min(end, begin + work.longest_slice));
  });
}

Fetcher::Counts WorkerGroup::finish() {
  use(nullptr);

  Fetcher::Counts total;
  for (const auto& worker : workers_) {
    const Fetcher::Counts counts = std::exchange(worker->rows.fetcher().counts, {});
    total.pieces += counts.pieces;
    total.misses += counts.misses;
  }
  total.misses = std::min(total.misses, total.pieces);
  if (total.pieces >= 16) miss_share_ = static_cast<double>(total.misses) / static_cast<double>(total.pieces);
  return total;
}

}  // namespace replaydb
