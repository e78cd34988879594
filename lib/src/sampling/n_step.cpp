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
struct AgentReward {
  const ColumnSpec* column;
  size_t first_item;
  size_t items;
  size_t agent;
  size_t slice;  // the agent's index among the field's `slices` agents
  size_t slices;
  std::byte* reward;
  float* discount;
  std::vector<int64_t> last;  // per sample, the last step of the sum
};

Array make_per_reward(const ArrayPool& arrays, DType dtype, size_t n, const ColumnSpec* reward) {
  Shape shape = {static_cast<int64_t>(n)};
  if (reward != nullptr) shape.insert(shape.end(), reward->shape.begin(), reward->shape.end());
  return arrays.make(dtype, std::move(shape));
}

// Goes by the name, since a store may be older than the role that a conventional name has now.
bool may_mark_ends(std::string_view name) {
  return name == "masks" || name == "not_done" || name == "discount" || conventional_role(name) == Role::end;
}

class NStep {
 public:
  NStep(WorkerGroup& worker_group, Gatherer& gatherer, const ArrayPool& arrays, const NStepRequest& request,
        std::span<int64_t> seqs)
      : worker_group_(worker_group),
        gatherer_(gatherer),
        schema_(*worker_group.rows().snapshot().schema()),
        agents_(schema_),
        seqs_(seqs),
        n_step_(request.n_step),
        gamma_(request.gamma),
        kept_(arrays, worker_group.should_keep_rows() ? 2 * seqs_.size() : 0, schema_.row_bytes),
        first_rows_(seqs_.size()),
        last_rows_(seqs_.size()) {}

  void add_reward(const ColumnSpec& column, const Array& reward, const Array& discount) {
    const size_t first = agent_rewards_.size();
    for (size_t item = 0; item < column.items; ++item) {
      const size_t agent = agents_.find(column.agent, item, column.items);
      if (agent_rewards_.size() == first || agent_rewards_.back().agent != agent) {
        agent_rewards_.push_back({&column, item, 0, agent, agent_rewards_.size() - first, 0,
                                  reward.data.get(), discount.as<float>().data(),
                                  std::vector<int64_t>(seqs_.size())});
      }
      ++agent_rewards_.back().items;
    }
    for (size_t i = first; i < agent_rewards_.size(); ++i)
      agent_rewards_[i].slices = agent_rewards_.size() - first;
  }

  void sum() {
    size_t items = 0;
    for (const AgentReward& agent_reward : agent_rewards_) items += agent_reward.items;
    const WorkerGroup::Work work{
        .items = seqs_.size(),
        .rows_each = std::min<size_t>(n_step_, 16),
        .bytes_each = 16 * items,
        .longest_slice = RowGroup::most_steps(schema_.row_bytes + items * sizeof(double))};
    worker_group_.run(
        work, [&](Worker& worker, size_t begin, size_t end) { sum_slice(worker.rows, begin, end, items); });
  }

  // Returns the key of the agent that a successor or end flag belongs to, or "" if it belongs to all agents.
  [[nodiscard]] std::string owner(const ColumnSpec& column) const {
    const std::vector<std::string> parts = split_name(column.name());
    const std::string below_root = plain_name(column.name()).substr(parts[0].size()) + ".";
    for (const AgentReward& agent_reward : agent_rewards_) {
      const std::string& key = agent_reward.column->agent;
      if (!key.empty() && (key == column.agent || below_root.find("." + key + ".") != std::string::npos))
        return key;
    }
    return "";
  }

  std::vector<Column> gather_first(std::span<const size_t> columns, const Batch& batch) {
    return gatherer_.gather({seqs_, first_rows_}, {std::ssize(seqs_)}, columns, Gatherer::Outputs::of(batch));
  }

  std::vector<Column> gather_last(const std::string& key, std::span<const size_t> columns) {
    std::vector<int64_t> last(seqs_.size(), kPadding);
    for (const AgentReward& agent_reward : agent_rewards_) {
      if (!key.empty() && agent_reward.column->agent != key) continue;
      for (size_t i = 0; i < last.size(); ++i) last[i] = std::max(last[i], agent_reward.last[i]);
    }
    // The kept rows are those at which the last agent's sum ended, so they do not serve a single agent.
    const Steps steps{last, std::span(last_rows_).first(key.empty() ? last.size() : 0)};
    std::vector<const AgentReward*> sliced;
    for (const AgentReward& agent_reward : agent_rewards_) {
      if (agent_reward.column->agent == key && agent_reward.slices > 1) sliced.push_back(&agent_reward);
    }
    std::vector<Column> batch_columns =
        gatherer_.gather(steps, {std::ssize(last)}, columns, {.must_decode = !sliced.empty()});
    patch_slices(sliced, std::move(last), columns, batch_columns);
    return batch_columns;
  }

 private:
  struct Sum {  // of one sample
    double* items;
    uint8_t* running;  // for each AgentReward, whether its sum goes on
    double factor = 1;
  };

  void sum_slice(Rows& rows, size_t begin, size_t end, size_t items) {
    std::vector<double> values((end - begin) * items, -0.0);
    std::vector<uint8_t> running((end - begin) * agent_rewards_.size());
    std::vector<Sum> sums(end - begin);
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] = {&values[i * items], &running[i * agent_rewards_.size()]};
    KeptRows::Keeper keeper(kept_);
    const auto visit = [&](size_t chain, size_t nth, const RowRef& place, const std::byte* row) {
      const size_t sample = begin + chain;
      const Outcome outcome = add_step(rows, sums[chain], sample, nth == 0, place, row);
      const bool last = outcome != Outcome::running || nth + 1 == n_step_;
      if (nth == 0) first_rows_[sample] = keeper.keep(place, row);
      last_rows_[sample] = !last || outcome == Outcome::absent ? nullptr
                           : nth == 0                          ? first_rows_[sample]
                                                               : keeper.keep(place, row);
      return !last;
    };
    Chains(rows, n_step_, false).follow(seqs_.subspan(begin, end - begin), visit);
    for (size_t first = 0; const AgentReward& agent_reward : agent_rewards_) {
      visit_scalar(agent_reward.column->dtype(), [&]<class T>(T) {
        for (size_t sample = begin; sample < end; ++sample) {
          std::byte* out = agent_reward.reward +
                           (sample * agent_reward.column->items + agent_reward.first_item) * sizeof(T);
          for (size_t i = 0; i < agent_reward.items; ++i)
            save(out + i * sizeof(T), static_cast<T>(sums[sample - begin].items[first + i]));
        }
      });
      first += agent_reward.items;
    }
  }

  enum class Outcome { running, ended, absent };  // `absent`: the step counts for no agent
  Outcome add_step(Rows& rows, Sum& sum, size_t sample, bool is_first, const RowRef& place,
                   const std::byte* row) {
    bool counted = false;
    bool anyone = false;
    double* items = sum.items;
    uint8_t* running = sum.running;
    for (AgentReward& agent_reward : agent_rewards_) {
      const ColumnSpec& column = *agent_reward.column;
      const std::byte* rewards = rows.value(column, place, row).bytes;
      const bool absent = !column.agent.empty() && rewards == nullptr;
      const bool counts = is_first || (*running != 0 && !absent);
      if (counts) {
        const size_t item_bytes = column.bytes / column.items;
        for (size_t i = 0; i < agent_reward.items; ++i) {
          const size_t item = agent_reward.first_item + i;
          items[i] += rewards != nullptr
                          ? sum.factor * read_number(column.stored_dtype, rewards + item * item_bytes)
                          : 0;
          agent_reward.discount[sample * column.items + item] = static_cast<float>(sum.factor * gamma_);
        }
        agent_reward.last[sample] = static_cast<int64_t>(place.seq());
      }
      *running = counts && !absent && !agents_.agent_ended(row, agent_reward.agent) ? 1 : 0;
      counted |= counts;
      anyone |= *running++ != 0;
      items += agent_reward.items;
    }
    sum.factor *= gamma_;
    return anyone ? Outcome::running : counted ? Outcome::ended : Outcome::absent;
  }

  // Where agents share arrays, an agent that ended early gets its slice of each array from its own last step.
  // Each round takes, for every sample, the latest of those steps that is left.
  void patch_slices(const std::vector<const AgentReward*>& sliced, std::vector<int64_t> last,
                    std::span<const size_t> columns, std::vector<Column>& batch_columns) {
    while (!sliced.empty() && !last.empty()) {
      std::vector<int64_t> earlier(last.size(), kPadding);
      for (const AgentReward* agent_reward : sliced) {
        for (size_t i = 0; i < last.size(); ++i)
          earlier[i] =
              std::max(earlier[i], agent_reward->last[i] < last[i] ? agent_reward->last[i] : kPadding);
      }
      last = std::move(earlier);
      if (std::ranges::max(last) == kPadding) return;
      for (size_t i = 0; i < columns.size(); ++i) patch_column(sliced, last, columns[i], batch_columns[i]);
    }
  }

  void patch_column(std::vector<const AgentReward*> sliced, std::span<const int64_t> last, size_t index,
                    Column& batch_column) {
    const ColumnSpec& column = schema_.columns[index];
    if (column.variable() || column.shape.empty()) return;
    if (batch_column.values.shape[1] != column.shape[0]) return;  // The axis was resized, so it is a height.
    std::erase_if(sliced, [&](const AgentReward* agent_reward) {
      return std::cmp_not_equal(agent_reward->slices, column.shape[0]);
    });
    const size_t stride = batch_column.values.bytes() / last.size();
    const size_t bytes = stride / std::max<size_t>(column.shape[0], 1);
    // The steps are read in pieces, so that no second batch is held.
    const size_t most = std::max<size_t>(2 * kMiB / std::max<size_t>(stride, 1), 1);
    for (size_t first = 0; first < last.size() && !sliced.empty(); first += most) {
      std::vector<size_t> samples;
      std::vector<int64_t> seqs;
      for (size_t sample = first; sample < std::min(last.size(), first + most); ++sample) {
        if (last[sample] == kPadding) continue;
        samples.push_back(sample);
        seqs.push_back(last[sample]);
      }
      const Array own =
          gatherer_.gather({seqs}, {std::ssize(seqs)}, {&index, 1}, {.must_decode = true})[0].values;
      for (const AgentReward* agent_reward : sliced) {
        for (size_t i = 0; i < samples.size(); ++i) {
          if (agent_reward->last[samples[i]] != seqs[i]) continue;
          copy_field(batch_column.values.data.get() + samples[i] * stride + agent_reward->slice * bytes,
                     own.data.get() + i * stride + agent_reward->slice * bytes, bytes);
        }
      }
    }
  }

  WorkerGroup& worker_group_;
  Gatherer& gatherer_;
  const Schema& schema_;
  Agents agents_;
  std::span<int64_t> seqs_;
  size_t n_step_;
  double gamma_;
  std::vector<AgentReward> agent_rewards_;
  KeptRows kept_;
  std::vector<const std::byte*> first_rows_;
  std::vector<const std::byte*> last_rows_;
};

}  // namespace

bool comes_from_last_step(const ColumnSpec& column) {
  return column.field.role == Role::end || (!has_meaning(column.field) && predecessor_of(column.field));
}

void check_n_step(const Schema& schema, std::span<const size_t> columns, std::span<const Field> declared) {
  const auto is_successor = [&](const ColumnSpec& column) {
    return column.predecessor >= 0 && !column.hidden;
  };
  const auto has_items = [&](size_t column) { return schema.columns[column].items > 0; };
  const char* lacks = schema.rewards.empty()                            ? "a reward"
                      : std::ranges::none_of(schema.rewards, has_items) ? "a reward with at least one element"
                      : schema.ends.empty() ? "an end flag (terminated, truncated, done)"
                      : std::ranges::none_of(schema.columns, is_successor) ? "a next_X field beside X"
                                                                           : nullptr;
  if (lacks != nullptr)
    fail<SchemaError>("n_step > 1 needs {}, but the fields are {}", lacks, schema.list_names());
  for (const size_t index : columns) {
    const ColumnSpec& column = schema.columns[index];
    if (column.field.role != Role::none || comes_from_last_step(column) ||
        !may_mark_ends(root_of(column.name())) || declaration_of(declared, column.name()).role == Role::data)
      continue;
    fail<SchemaError>(
        "n_step > 1 would take field {} from the first step of a sum, which is wrong if it marks episodes' "
        "ends; "
        "leave it out of `fields` and use the end flags, or open the store with {}",
        quote(plain_name(column.name())), as_declared(root_of(column.name()), R"(role="data")"));
  }
}

std::vector<Column> one_step_discounts(const Schema& schema, const ArrayPool& arrays, size_t n,
                                       double gamma) {
  std::vector<Column> discounts;
  if (schema.rewards.empty()) discounts.push_back({"", make_per_reward(arrays, DType::float32, n, nullptr)});
  for (const size_t index : schema.rewards) {
    const ColumnSpec& reward = schema.columns[index];
    discounts.push_back({reward.name(), make_per_reward(arrays, DType::float32, n, &reward)});
  }
  for (const Column& discount : discounts)
    std::ranges::fill(discount.values.as<float>(), static_cast<float>(gamma));
  return discounts;
}

void gather_n_step(WorkerGroup& worker_group, Gatherer& gatherer, const ArrayPool& arrays,
                   const NStepRequest& request, Batch& batch) {
  const Schema& schema = *worker_group.rows().snapshot().schema();
  const auto seqs = batch.ids.as<int64_t>();
  const auto columns = request.columns;
  NStep walker(worker_group, gatherer, arrays, request, seqs);
  std::map<size_t, Array> sums;
  for (size_t i = 0; i < schema.rewards.size(); ++i) {
    const ColumnSpec& column = schema.columns[schema.rewards[i]];
    walker.add_reward(column,
                      sums[column.index] = make_per_reward(arrays, column.dtype(), seqs.size(), &column),
                      batch.discount[i].values);
  }
  walker.sum();

  std::vector<size_t> first;
  std::map<std::string, std::vector<size_t>> last;
  for (const size_t index : columns) {
    const ColumnSpec& column = schema.columns[index];
    (comes_from_last_step(column) ? last[walker.owner(column)] : first).push_back(index);
  }
  batch.columns.resize(columns.size());
  const auto place = [&](std::span<const size_t> group, std::vector<Column> batch_columns) {
    for (size_t i = 0; i < group.size(); ++i) {
      if (sums.contains(group[i])) batch_columns[i].values = sums[group[i]];
      batch.columns[std::ranges::lower_bound(columns, group[i]) - columns.begin()] =
          std::move(batch_columns[i]);
    }
  };
  for (const auto& [key, group] : last) place(group, walker.gather_last(key, group));
  place(first, walker.gather_first(first, batch));
}

}  // namespace replaydb
