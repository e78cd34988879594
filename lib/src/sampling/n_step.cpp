#include "sampling/n_step.h"

#include <map>

#include "gather/chains.h"
#include "gather/kept_rows.h"
#include "schema/advice.h"
#include "schema/agents.h"
#include "schema/infer.h"
#include "schema/names.h"

namespace replaydb {
namespace {

// The items of a reward field that belong to one agent.
struct Earner {
  const Leaf* leaf;
  size_t first_item;
  size_t items;
  size_t agent;
  size_t slice;  // which of the field's agents, and of how many
  size_t slices;
  std::byte* reward;
  float* discount;
  std::vector<int64_t> last;  // per sample, the last step of the sum
};

Array make_per_reward(const ArrayPool& arrays, DType dtype, size_t n, const Leaf* reward) {
  Shape shape = {static_cast<int64_t>(n)};
  if (reward != nullptr) shape.insert(shape.end(), reward->shape.begin(), reward->shape.end());
  return arrays.make(dtype, std::move(shape));
}

// A store may be older than the meaning of a conventional name.
bool may_mark_ends(std::string_view name) {
  return name == "masks" || name == "not_done" || name == "discount" || conventional_role(name) == Role::end;
}

class NStep {
 public:
  NStep(Crew& crew, Gatherer& gatherer, const ArrayPool& arrays, const NStepRequest& request,
        std::span<int64_t> seqs)
      : crew_(crew),
        gatherer_(gatherer),
        schema_(*crew.rows().view().schema()),
        agents_(schema_),
        seqs_(seqs),
        n_step_(request.n_step),
        gamma_(request.gamma),
        kept_(arrays, crew.should_keep_rows() ? 2 * seqs_.size() : 0, schema_.row_bytes),
        first_rows_(seqs_.size()),
        last_rows_(seqs_.size()) {}

  void add_reward(const Leaf& leaf, const Array& reward, const Array& discount) {
    const size_t first = earners_.size();
    for (size_t item = 0; item < leaf.items; ++item) {
      const size_t agent = agents_.find(leaf.agent, item, leaf.items);
      if (earners_.size() == first || earners_.back().agent != agent) {
        earners_.push_back({&leaf, item, 0, agent, earners_.size() - first, 0, reward.data.get(),
                            discount.as<float>().data(), std::vector<int64_t>(seqs_.size())});
      }
      ++earners_.back().items;
    }
    for (size_t i = first; i < earners_.size(); ++i) earners_[i].slices = earners_.size() - first;
  }

  void sum() {
    size_t items = 0;
    for (const Earner& earner : earners_) items += earner.items;
    const Crew::Work work{.items = seqs_.size(),
                          .rows_each = std::min<size_t>(n_step_, 16),
                          .bytes_each = 16 * items,
                          .longest_slice = RowGroup::most_steps(schema_.row_bytes + items * sizeof(double))};
    lost_ = crew_.share_out(
        work, [&](Worker& worker, size_t begin, size_t end) { sum_slice(worker.rows, begin, end, items); });
    for (const size_t sample : lost_) {
      seqs_[sample] = kPadding;
      first_rows_[sample] = last_rows_[sample] = nullptr;
      for (Earner& earner : earners_) earner.last[sample] = kPadding;
    }
  }

  // Whose a successor or end flag is; empty for everyone's.
  [[nodiscard]] std::string owner(const Leaf& leaf) const {
    const std::vector<std::string> parts = split_name(leaf.name());
    const std::string below_root = plain_name(leaf.name()).substr(parts[0].size()) + ".";
    for (const Earner& earner : earners_) {
      const std::string& key = earner.leaf->agent;
      if (!key.empty() && (key == leaf.agent || below_root.find("." + key + ".") != std::string::npos))
        return key;
    }
    return "";
  }

  std::vector<Column> gather_first(std::span<const size_t> leaves, const Batch& batch) {
    return gatherer_.gather({seqs_, first_rows_}, {std::ssize(seqs_)}, leaves,
                            Gatherer::Outputs::of(batch, &lost_));
  }

  std::vector<Column> gather_last(const std::string& key, std::span<const size_t> leaves) {
    std::vector<int64_t> last(seqs_.size(), kPadding);
    for (const Earner& earner : earners_) {
      if (!key.empty() && earner.leaf->agent != key) continue;
      for (size_t i = 0; i < last.size(); ++i) last[i] = std::max(last[i], earner.last[i]);
    }
    // The rows that were kept are those at which everyone had ended.
    const Steps steps{last, std::span(last_rows_).first(key.empty() ? last.size() : 0)};
    std::vector<const Earner*> sliced;
    for (const Earner& earner : earners_) {
      if (earner.leaf->agent == key && earner.slices > 1) sliced.push_back(&earner);
    }
    std::vector<Column> columns =
        gatherer_.gather(steps, {std::ssize(last)}, leaves, {.lost = &lost_, .must_decode = !sliced.empty()});
    patch_slices(sliced, std::move(last), leaves, columns);
    return columns;
  }

  std::vector<size_t> take_lost() { return std::move(lost_); }

 private:
  struct Sum {  // of one sample
    double* items;
    uint8_t* running;  // for each earner
    double factor = 1;
  };

  void sum_slice(Rows& rows, size_t begin, size_t end, size_t items) {
    std::vector<double> values((end - begin) * items, -0.0);
    std::vector<uint8_t> running((end - begin) * earners_.size());
    std::vector<Sum> sums(end - begin);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = {&values[i * items], &running[i * earners_.size()]};
    const auto visit = [&](size_t chain, size_t nth, const RowRef& place, const std::byte* row) {
      const size_t sample = begin + chain;
      const Outcome outcome = add_step(rows, sums[chain], sample, nth == 0, place, row);
      const bool last = outcome != Outcome::running || nth + 1 == n_step_;
      if (nth == 0) first_rows_[sample] = kept_.keep(place, row);
      last_rows_[sample] = !last || outcome == Outcome::absent ? nullptr
                           : nth == 0                          ? first_rows_[sample]
                                                               : kept_.keep(place, row);
      return !last;
    };
    Chains(rows, n_step_, false).follow(seqs_.subspan(begin, end - begin), visit);
    for (size_t first = 0; const Earner& earner : earners_) {
      visit_scalar(earner.leaf->dtype(), [&]<class T>(T) {
        for (size_t sample = begin; sample < end; ++sample) {
          std::byte* out = earner.reward + (sample * earner.leaf->items + earner.first_item) * sizeof(T);
          for (size_t i = 0; i < earner.items; ++i)
            save(out + i * sizeof(T), static_cast<T>(sums[sample - begin].items[first + i]));
        }
      });
      first += earner.items;
    }
  }

  enum class Outcome { running, ended, absent };  // the last: the step counts for no one
  Outcome add_step(Rows& rows, Sum& sum, size_t sample, bool is_first, const RowRef& place,
                   const std::byte* row) {
    bool counted = false;
    bool anyone = false;
    double* items = sum.items;
    uint8_t* running = sum.running;
    for (Earner& earner : earners_) {
      const Leaf& leaf = *earner.leaf;
      const std::byte* rewards = rows.value(leaf, place, row).bytes;
      const bool absent = !leaf.agent.empty() && rewards == nullptr;
      const bool counts = is_first || (*running != 0 && !absent);
      if (counts) {
        const size_t item_bytes = leaf.bytes / leaf.items;
        for (size_t i = 0; i < earner.items; ++i) {
          const size_t item = earner.first_item + i;
          items[i] += rewards != nullptr
                          ? sum.factor * read_number(leaf.stored_dtype, rewards + item * item_bytes)
                          : 0;
          earner.discount[sample * leaf.items + item] = static_cast<float>(sum.factor * gamma_);
        }
        earner.last[sample] = static_cast<int64_t>(place.seq());
      }
      *running = counts && !absent && !agents_.agent_ended(row, earner.agent) ? 1 : 0;
      counted |= counts;
      anyone |= *running++ != 0;
      items += earner.items;
    }
    sum.factor *= gamma_;
    return anyone ? Outcome::running : counted ? Outcome::ended : Outcome::absent;
  }

  // An agent of an array that ended early gets its part of each such array from its own last step. Each round
  // takes, for every sample, the latest of those steps that is left.
  void patch_slices(const std::vector<const Earner*>& sliced, std::vector<int64_t> last,
                    std::span<const size_t> leaves, std::vector<Column>& columns) {
    while (!sliced.empty()) {
      std::vector<int64_t> earlier(last.size(), kPadding);
      for (const Earner* earner : sliced) {
        for (size_t i = 0; i < last.size(); ++i)
          earlier[i] = std::max(earlier[i], earner->last[i] < last[i] ? earner->last[i] : kPadding);
      }
      last = std::move(earlier);
      if (std::ranges::max(last) == kPadding) return;
      for (size_t i = 0; i < leaves.size(); ++i) patch_column(sliced, last, leaves[i], columns[i]);
    }
  }

  void patch_column(std::vector<const Earner*> sliced, std::span<const int64_t> last, size_t index,
                    Column& column) {
    const Leaf& leaf = schema_.leaves[index];
    if (leaf.variable() || leaf.shape.empty()) return;
    std::erase_if(sliced,
                  [&](const Earner* earner) { return std::cmp_not_equal(earner->slices, leaf.shape[0]); });
    const size_t stride = leaf.sampled_bytes();
    const size_t bytes = stride / std::max<size_t>(leaf.shape[0], 1);
    // In pieces, so that no second batch is held.
    const size_t most = std::max<size_t>(2 * kMiB / std::max<size_t>(stride, 1), 1);
    for (size_t first = 0; first < last.size() && !sliced.empty(); first += most) {
      std::vector<size_t> samples;
      std::vector<int64_t> seqs;
      for (size_t sample = first; sample < std::min(last.size(), first + most); ++sample) {
        if (last[sample] == kPadding) continue;
        samples.push_back(sample);
        seqs.push_back(last[sample]);
      }
      std::vector<size_t> lost;
      const Array own =
          gatherer_.gather({seqs}, {std::ssize(seqs)}, {&index, 1}, {.lost = &lost, .must_decode = true})[0]
              .values;
      for (const size_t i : lost) lost_.push_back(samples[i]);
      for (const Earner* earner : sliced) {
        for (size_t i = 0; i < samples.size(); ++i) {
          if (earner->last[samples[i]] != seqs[i]) continue;
          copy_field(column.values.data.get() + samples[i] * stride + earner->slice * bytes,
                     own.data.get() + i * stride + earner->slice * bytes, bytes);
        }
      }
    }
  }

  Crew& crew_;
  Gatherer& gatherer_;
  const Schema& schema_;
  Agents agents_;
  std::span<int64_t> seqs_;
  size_t n_step_;
  double gamma_;
  std::vector<Earner> earners_;
  KeptRows kept_;
  std::vector<const std::byte*> first_rows_;
  std::vector<const std::byte*> last_rows_;
  std::vector<size_t> lost_;
};

}  // namespace

bool comes_from_last_step(const Leaf& leaf) {
  return leaf.field.role == Role::end || (!has_meaning(leaf.field) && predecessor_of(leaf.field));
}

void check_n_step(const Schema& schema, std::span<const size_t> leaves, std::span<const Field> declared) {
  const auto is_successor = [&](const Leaf& leaf) { return leaf.predecessor >= 0 && !leaf.hidden; };
  const auto has_items = [&](size_t leaf) { return schema.leaves[leaf].items > 0; };
  const char* lacks = schema.rewards.empty()                            ? "a reward"
                      : std::ranges::none_of(schema.rewards, has_items) ? "a reward with at least one element"
                      : schema.ends.empty() ? "an end flag (terminated, truncated, done)"
                      : std::ranges::none_of(schema.leaves, is_successor) ? "a next_X field beside X"
                                                                          : nullptr;
  if (lacks != nullptr)
    fail<SchemaError>("n_step > 1 needs {}, but the fields are {}", lacks, schema.list_names());
  for (const size_t index : leaves) {
    const Leaf& leaf = schema.leaves[index];
    if (leaf.field.role != Role::none || comes_from_last_step(leaf) || !may_mark_ends(root_of(leaf.name())) ||
        declaration_of(declared, leaf.name()).role == Role::data)
      continue;
    fail<SchemaError>(
        "n_step > 1 would take field {} from the first step of a sum, which is wrong if it marks episodes' "
        "ends; "
        "leave it out of `fields` and use the end flags, or open the store with {}",
        quote(plain_name(leaf.name())), as_declared(root_of(leaf.name()), R"(role="data")"));
  }
}

std::vector<size_t> gather_n_step(Crew& crew, Gatherer& gatherer, const ArrayPool& arrays,
                                  const NStepRequest& request, Batch& batch) {
  const Schema& schema = *crew.rows().view().schema();
  const auto seqs = batch.ids.as<int64_t>();
  const auto leaves = request.leaves;
  if (schema.rewards.empty())
    batch.discount.push_back({"", make_per_reward(arrays, DType::float32, seqs.size(), nullptr)});
  for (const size_t index : schema.rewards) {
    batch.discount.push_back({schema.leaves[index].name(),
                              make_per_reward(arrays, DType::float32, seqs.size(), &schema.leaves[index])});
  }
  if (request.n_step == 1) {
    for (const Column& column : batch.discount)
      std::ranges::fill(column.values.as<float>(), static_cast<float>(request.gamma));
    std::vector<size_t> lost;
    batch.columns = gatherer.gather({seqs}, {std::ssize(seqs)}, leaves, Gatherer::Outputs::of(batch, &lost));
    return lost;
  }

  NStep walker(crew, gatherer, arrays, request, seqs);
  std::map<size_t, Array> sums;
  for (size_t i = 0; i < schema.rewards.size(); ++i) {
    const Leaf& leaf = schema.leaves[schema.rewards[i]];
    walker.add_reward(leaf, sums[leaf.index] = make_per_reward(arrays, leaf.dtype(), seqs.size(), &leaf),
                      batch.discount[i].values);
  }
  walker.sum();

  std::vector<size_t> first;
  std::map<std::string, std::vector<size_t>> last;
  for (const size_t index : leaves) {
    const Leaf& leaf = schema.leaves[index];
    (comes_from_last_step(leaf) ? last[walker.owner(leaf)] : first).push_back(index);
  }
  batch.columns.resize(leaves.size());
  const auto place = [&](std::span<const size_t> group, std::vector<Column> columns) {
    for (size_t i = 0; i < group.size(); ++i) {
      if (sums.contains(group[i])) columns[i].values = sums[group[i]];
      batch.columns[std::ranges::lower_bound(leaves, group[i]) - leaves.begin()] = std::move(columns[i]);
    }
  };
  for (const auto& [key, group] : last) place(group, walker.gather_last(key, group));
  place(first, walker.gather_first(first, batch));
  return walker.take_lost();
}

}  // namespace replaydb
