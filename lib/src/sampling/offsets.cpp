#include "sampling/offsets.h"

#include "base/waiting.h"
#include "gather/chains.h"
#include "gather/kept_rows.h"
#include "sampling/joining.h"
#include "sampling/n_step.h"
#include "schema/names.h"

namespace replaydb {
namespace {

void check_offsets(const FieldOffsets& offsets, uint64_t steps) {
  require(!offsets.steps.empty(), "the offsets of {} are empty; give at least one, such as [0]",
          quote(offsets.name));
  require(offsets.steps.size() <= kMaxOffsets, "a field may have {} offsets, got {} of {}", kMaxOffsets,
          offsets.steps.size(), quote(offsets.name));
  require(offsets.steps.size() <= kMaxCallSteps / std::max<uint64_t>(steps, 1),
          "one call may read {} steps, got {} with {} offsets of {}", kMaxCallSteps, steps,
          offsets.steps.size(), quote(offsets.name));
  for (const int64_t offset : offsets.steps)
    require(offset >= -INT32_MAX && offset <= INT32_MAX, "an offset of {} must fit 32 bits, got {}",
            quote(offsets.name), offset);
}

// Finds the steps of each start's episode at all the distances that any field wants.
class Neighbours {
 public:
  Neighbours(WorkerGroup& worker_group, const ArrayPool& arrays, const FieldPlan& plan,
             std::span<const int64_t> starts)
      : distances_(distances_of(plan)),
        zero_(index_of(0)),
        starts_(starts),
        found_(starts.size() * distances_.size()),
        kept_(arrays, worker_group.should_keep_rows() ? found_.size() : 0,
              worker_group.rows().snapshot().schema()->row_bytes) {
    const WorkerGroup::Work work{
        .items = starts.size(),
        .rows_each = static_cast<size_t>(std::min<int64_t>(distances_.back() - distances_.front() + 1, 4096)),
        .longest_slice = RowGroup::most_steps(worker_group.rows().snapshot().schema()->row_bytes)};
    worker_group.run(work, [&](Worker& worker, size_t begin, size_t end) {
      walk_on(worker.rows, begin, end);
      if (zero_ > 0) walk_back(worker.rows, begin, end);
    });
  }

  struct Neighbour {
    int64_t seq = kPadding;
    const std::byte* row = nullptr;  // if it is kept
    bool padded = false;
  };
  [[nodiscard]] std::span<Neighbour> of(size_t start) {
    return std::span(found_).subspan(start * distances_.size(), distances_.size());
  }
  [[nodiscard]] size_t index_of(int64_t distance) const {
    return std::ranges::lower_bound(distances_, distance) - distances_.begin();
  }

 private:
  static std::vector<int64_t> distances_of(const FieldPlan& plan) {
    std::vector<int64_t> all = {0};
    for (const auto& [offsets, columns] : plan.shifted)
      all.insert(all.end(), offsets->steps.begin(), offsets->steps.end());
    std::ranges::sort(all);
    all.erase(std::unique(all.begin(), all.end()), all.end());
    return all;
  }

  void walk_on(Rows& rows, size_t begin, size_t end) {
    std::vector<size_t> next(end - begin, zero_);
    std::vector<int64_t> last(end - begin);
    KeptRows::Keeper keeper(kept_);
    const auto visit = [&](size_t chain, size_t nth, const RowRef& place, const std::byte* row) {
      last[chain] = static_cast<int64_t>(place.seq());
      if (std::cmp_equal(nth, distances_[next[chain]]))
        of(begin + chain)[next[chain]++] = {last[chain], keeper.keep(place, row)};
      return true;
    };
    Chains(rows, distances_.back() + 1, false).follow(starts_.subspan(begin, end - begin), visit);
    for (size_t chain = 0; chain < next.size(); ++chain)
      std::ranges::fill(of(begin + chain).subspan(next[chain]), Neighbour{last[chain], nullptr, true});
  }

  // Moves all walkers one step back at a time, as Chains does forwards, so that their rows are fetched
  // together.
  void walk_back(Rows& rows, size_t begin, size_t end) {
    struct Walker {
      size_t start;
      RowRef place;
      size_t missing;  // how many of its earlier neighbours are not found yet
    };
    std::vector<Walker> walkers;
    for (size_t start = begin; start < end; ++start)
      walkers.push_back({start, rows.at(starts_[start]), zero_});
    KeptRows::Keeper keeper(kept_);
    const auto go_back = [&](Walker& walker, int64_t distance) {
      if (distance % 64 == 0) ThreadPool::check_interrupt();
      const std::byte* row = rows.fetch(walker.place);
      const auto header = load<RowHeader>(row);
      const auto seq = static_cast<int64_t>(walker.place.seq());
      if (distance == distances_[walker.missing - 1])
        of(walker.start)[--walker.missing] = {seq, keeper.keep(walker.place, row)};
      if (walker.missing == 0) return false;
      walker.place = header.is_first ? RowRef{} : rows.find(header.previous, walker.place.segment);
      if (walker.place && rows.snapshot().is_live(walker.place.seq())) return true;
      std::ranges::fill(of(walker.start).first(walker.missing), Neighbour{seq, nullptr, true});
      return false;
    };
    for (int64_t distance = 0; !walkers.empty(); --distance) {
      rows.fetcher().drop_fetched();
      for (const Walker& walker : walkers) rows.fetcher().want(Rows::piece(walker.place));
      rows.fetcher().fetch();
      size_t going = 0;
      for (Walker& walker : walkers) {
        if (go_back(walker, distance)) std::swap(walkers[going++], walker);
      }
      walkers.resize(going);
    }
  }

  const std::vector<int64_t> distances_;  // ascending, with 0
  const size_t zero_;
  const std::span<const int64_t> starts_;
  std::vector<Neighbour> found_;
  KeptRows kept_;
};

}  // namespace

FieldPlan::FieldPlan(const Schema& schema, const Request& request) : plain(schema.select(request.fields)) {
  const Offsets& offsets = request.offsets;
  const uint64_t steps = request.samples();
  for (const FieldOffsets& named : offsets) {
    check_offsets(named, steps);
    std::vector<size_t> columns = schema.select(std::vector{named.name});
    std::erase_if(plain, [&](size_t column) { return std::ranges::binary_search(columns, column); });
    // The more specific name wins.
    std::erase_if(columns, [&](size_t column) {
      return std::ranges::any_of(offsets, [&](const FieldOffsets& other) {
        return std::pair(other.name.size(), &other) > std::pair(named.name.size(), &named) &&
               covers(other.name, schema.columns[column].name());
      });
    });
    shifted.push_back({&named, std::move(columns)});
  }
  if (!request.resize.empty()) {
    std::vector<size_t> all = plain;
    for (const Shifted& field : shifted) all.insert(all.end(), field.columns.begin(), field.columns.end());
    resized = ResizePlan(schema, request.resize, all);
  }
  for (const Shifted& field : shifted)
    check_batch_fits(schema, field.columns, resized, steps * field.offsets->steps.size());
  check_batch_fits(schema, plain, resized, steps);
}

void FieldPlan::check_for_n_step(const Schema& schema) const {
  for (const auto& [offsets, columns] : shifted) {
    for (const size_t index : columns) {
      const ColumnSpec& column = schema.columns[index];
      require(!has_meaning(column.field) && !comes_from_last_step(column),
              "field {} cannot have offsets with n_step > 1, which sums rewards and takes end flags and "
              "successors from the sum's last step; use n_step=1, or leave its offsets out",
              quote(plain_name(column.name())));
    }
  }
}

bool FieldPlan::reads_neighbours() const {
  return std::ranges::any_of(shifted, [](const Shifted& field) {
    return std::ranges::any_of(field.offsets->steps, [](int64_t offset) { return offset != 0; });
  });
}

namespace {

// Returns a batch with the shifted columns and `padded` of `starts`.
Batch read_shifted(WorkerGroup& worker_group, Gatherer& gatherer, const ArrayPool& arrays,
                   const FieldPlan& plan, std::span<const int64_t> starts) {
  Batch batch;
  Neighbours neighbours(worker_group, arrays, plan, starts);
  for (const auto& [offsets, columns] : plan.shifted) {
    const Shape lead = {std::ssize(starts), std::ssize(offsets->steps)};
    std::vector<size_t> indices;
    indices.reserve(offsets->steps.size());
    for (const int64_t offset : offsets->steps) indices.push_back(neighbours.index_of(offset));
    std::vector<int64_t> seqs(element_count(lead));
    std::vector<const std::byte*> rows(seqs.size());
    const auto padded =
        batch.padded.emplace_back(Column{offsets->name, arrays.make(DType::boolean, lead)}).values.as<bool>();
    for (size_t start = 0, at = 0; start < starts.size(); ++start) {
      for (const size_t index : indices) {
        const auto& found = neighbours.of(start)[index];
        seqs[at] = found.seq;
        rows[at] = found.row;
        padded[at++] = found.padded;
      }
    }
    std::ranges::move(gatherer.gather({seqs, rows}, lead, columns, {}), std::back_inserter(batch.columns));
  }
  return batch;
}

// Finding a neighbour takes about 50 bytes, often more than its value. A large call is therefore read in
// pieces, each of which is copied into the batch.
size_t starts_per_piece(const Schema& schema, const FieldPlan& plan, size_t starts) {
  constexpr size_t kMaxNeighbours = 128 * kKiB;
  constexpr size_t kPieceBytes = 4 * kMiB;
  size_t neighbours = 0;
  size_t bytes = 1;
  for (const auto& [offsets, columns] : plan.shifted) {
    neighbours += offsets->steps.size();
    for (const size_t column : columns)
      bytes += offsets->steps.size() * plan.resized.bytes_of(schema.columns[column]);
  }
  if (starts * neighbours <= kMaxNeighbours) return starts;
  return std::max<size_t>(std::min(kMaxNeighbours / neighbours, kPieceBytes / bytes), 1);
}

}  // namespace

void gather_shifted(WorkerGroup& worker_group, Gatherer& gatherer, const ArrayPool& arrays,
                    const FieldPlan& plan, std::span<const int64_t> starts, Batch& batch) {
  if (plan.shifted.empty()) return;
  const Schema& schema = *worker_group.rows().snapshot().schema();
  const size_t most = starts_per_piece(schema, plan, starts.size());
  Batch whole = most >= starts.size() ? read_shifted(worker_group, gatherer, arrays, plan, starts) : Batch();
  for (size_t first = 0; most < starts.size() && first < starts.size(); first += most) {
    check_interrupt();
    const size_t count = std::min(most, starts.size() - first);
    const Batch piece = read_shifted(worker_group, gatherer, arrays, plan, starts.subspan(first, count));
    copy_piece(arrays, piece, first, count, starts.size(), whole);
  }
  batch.padded = std::move(whole.padded);
  std::ranges::move(whole.columns, std::back_inserter(batch.columns));
  std::ranges::sort(batch.columns, {}, [&](const Column& column) { return schema.find(column.name); });
}

}  // namespace replaydb
