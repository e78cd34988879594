#include "sampling/n_step.h"

#include <map>

#include "schema/agents.h"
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
  bool running = false;
};

Array make_per_reward(const ArrayPool& arrays, DType dtype, size_t n, const Leaf* reward) {
  Shape shape = {static_cast<int64_t>(n)};
  if (reward != nullptr) shape.insert(shape.end(), reward->shape.begin(), reward->shape.end());
  return arrays.make(dtype, std::move(shape));
}

bool comes_from_last_step(const Leaf& leaf) {
  return leaf.field.role == Role::end || (leaf.field.role == Role::none && without_next(leaf.name()));
}

class NStep {
 public:
  NStep(Rows& rows, Gatherer& gatherer, std::span<int64_t> seqs)
      : rows_(rows), gatherer_(gatherer), schema_(*rows.view().schema()), agents_(schema_), seqs_(seqs) {}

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

  void sum(size_t sample, size_t n_step, double gamma) {
    RowRef place = rows_.at(seqs_[sample]);
    const std::byte* row = rows_.fetch(place);
    auto header = load<RowHeader>(row);
    sums_.clear();
    double factor = 1;
    for (size_t k = 0; row != nullptr; factor *= gamma) {
      bool anyone = false;
      for (size_t at = 0; Earner & earner : earners_) {
        const Leaf& leaf = *earner.leaf;
        const bool absent = !leaf.agent.empty() && !leaf.present_in(row);
        if (k == 0) sums_.resize(at + earner.items, -0.0);
        if (k == 0 || (earner.running && !absent)) {
          for (size_t i = 0; i < earner.items; ++i) {
            const size_t item = earner.first_item + i;
            sums_[at + i] += factor * read_number(leaf.stored_dtype,
                                                  row + leaf.offset + item * dtype_size(leaf.stored_dtype));
            earner.discount[sample * leaf.items + item] = static_cast<float>(factor * gamma);
          }
          earner.last[sample] = static_cast<int64_t>(place.seq());
          earner.running = !agents_.agent_ended(row, earner.agent);
        }
        earner.running &= !absent;
        anyone |= earner.running;
        at += earner.items;
      }
      row = anyone && ++k < n_step ? rows_.advance(place, header) : nullptr;
    }
    for (size_t at = 0; const Earner& earner : earners_) {
      for (size_t i = 0; i < earner.items; ++i, ++at) {
        const size_t item = sample * earner.leaf->items + earner.first_item + i;
        visit_scalar(earner.leaf->dtype(),
                     [&]<class T>(T) { save(earner.reward + item * sizeof(T), static_cast<T>(sums_[at])); });
      }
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

  std::vector<Column> gather_last(const std::string& key, std::span<const size_t> leaves) {
    std::vector<int64_t> last(seqs_.size());
    for (const Earner& earner : earners_) {
      if (!key.empty() && earner.leaf->agent != key) continue;
      for (size_t i = 0; i < last.size(); ++i) last[i] = std::max(last[i], earner.last[i]);
    }
    std::vector<Column> columns = gatherer_.gather(last, {static_cast<int64_t>(last.size())}, leaves, {});
    for (const Earner& earner : earners_) {
      if (earner.leaf->agent != key || earner.slices == 1) continue;
      for (size_t i = 0; i < last.size(); ++i) {
        if (earner.last[i] != last[i]) patch_slices(earner, i, leaves, columns);
      }
    }
    return columns;
  }

 private:
  // An agent of an array that ended early gets its part of each such array from its own last step.
  void patch_slices(const Earner& earner, size_t sample, std::span<const size_t> leaves,
                    std::vector<Column>& columns) {
    const std::vector<Column> own = gatherer_.gather({&earner.last[sample], 1}, {1}, leaves, {});
    for (size_t i = 0; i < leaves.size(); ++i) {
      const Leaf& leaf = schema_.leaves[leaves[i]];
      if (leaf.variable() || leaf.shape.empty() || leaf.shape[0] != static_cast<int64_t>(earner.slices))
        continue;
      const size_t bytes = leaf.sampled_bytes() / earner.slices;
      std::memcpy(columns[i].values.data.get() + sample * leaf.sampled_bytes() + earner.slice * bytes,
                  own[i].values.data.get() + earner.slice * bytes, bytes);
    }
  }

  Rows& rows_;
  Gatherer& gatherer_;
  const Schema& schema_;
  Agents agents_;
  std::span<int64_t> seqs_;
  std::vector<Earner> earners_;
  std::vector<double> sums_;
};

}  // namespace

void check_n_step(const Schema& schema) {
  const auto visible = [&](size_t leaf) { return !schema.leaves[leaf].hidden; };
  const auto has_items = [&](size_t leaf) { return schema.leaves[leaf].items > 0; };
  const char* lacks = schema.rewards.empty()                            ? "a reward"
                      : std::ranges::none_of(schema.rewards, has_items) ? "a reward with at least one element"
                      : schema.ends.empty() ? "an end flag (terminated, truncated, done)"
                      : std::ranges::none_of(schema.successors, visible) ? "a next_X field beside X"
                                                                         : nullptr;
  if (lacks != nullptr)
    fail<SchemaError>("n_step > 1 needs {}, but the fields are {}", lacks, schema.list_names());
}

void gather_n_step(Rows& rows, Gatherer& gatherer, const ArrayPool& arrays, std::span<int64_t> seqs,
                   std::span<const size_t> leaves, size_t n_step, double gamma, Batch& batch) {
  const Schema& schema = *rows.view().schema();
  const Shape lead = {static_cast<int64_t>(seqs.size())};
  if (schema.rewards.empty())
    batch.discount.push_back({"", make_per_reward(arrays, DType::float32, seqs.size(), nullptr)});
  for (const size_t index : schema.rewards) {
    batch.discount.push_back({schema.leaves[index].name(),
                              make_per_reward(arrays, DType::float32, seqs.size(), &schema.leaves[index])});
  }
  if (n_step == 1) {
    for (const Column& column : batch.discount)
      std::ranges::fill(column.values.as<float>(), static_cast<float>(gamma));
    batch.columns = gatherer.gather(seqs, lead, leaves, {.ids = seqs.data()});
    return;
  }

  NStep walker(rows, gatherer, seqs);
  std::map<size_t, Array> sums;
  for (size_t i = 0; i < schema.rewards.size(); ++i) {
    const Leaf& leaf = schema.leaves[schema.rewards[i]];
    walker.add_reward(leaf, sums[leaf.index] = make_per_reward(arrays, leaf.dtype(), seqs.size(), &leaf),
                      batch.discount[i].values);
  }
  gatherer.expect_rows(seqs);
  for (size_t sample = 0; sample < seqs.size(); ++sample) {
    gatherer.look_ahead(sample);
    walker.sum(sample, n_step, gamma);
  }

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
  place(first, gatherer.gather(seqs, lead, first, {.ids = seqs.data()}));
}

}  // namespace replaydb
