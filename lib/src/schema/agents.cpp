#include "schema/agents.h"

#include <algorithm>

#include "schema/names.h"

namespace replaydb {

bool Agents::Flag::set_in(const std::byte* row) const {
  // An absent flag is stored as zero.
  return column->stored_dtype == DType::boolean ? row[offset] != std::byte{0}
                                                : read_number(column->stored_dtype, row + offset) != 0;
}

Agents::Agents(const Schema& schema) {
  std::map<std::tuple<std::string, size_t, size_t>, std::vector<Flag>> grouped;
  // If there is a separate flag for terminal states, "done" and "is_last" are true at a time limit too.
  const bool names_termination = std::ranges::any_of(
      schema.ends, [&](size_t index) { return means_termination(root_of(schema.columns[index].name())); });
  for (const size_t index : schema.ends) {
    const ColumnSpec& column = schema.columns[index];
    const std::string_view root = root_of(column.name());
    const bool is_terminal = names_termination && conventional_role(root) == Role::end
                                 ? means_termination(root)
                                 : !means_truncation(root);
    for (size_t i = 0; i < column.items; ++i) {
      const Flag flag{&column, column.offset + i * dtype_size(column.stored_dtype), is_terminal};
      (column.agent.empty() && column.items == 1 ? shared_ : grouped[{column.agent, column.items, i}])
          .push_back(flag);
    }
  }
  for (auto& [key, flags] : grouped)
    agents_.push_back({std::get<0>(key), std::get<2>(key), std::get<1>(key), std::move(flags)});
}

bool Agents::episode_ended(const std::byte* row) const {
  if (std::ranges::any_of(shared_, [&](const Flag& flag) { return flag.set_in(row); })) return true;
  bool anyone = false;
  for (size_t agent = 0; agent < agents_.size(); ++agent) {
    if (std::ranges::none_of(agents_[agent].flags,
                             [&](const Flag& flag) { return flag.column->present_in(row); }))
      continue;
    if (!agent_ended(row, agent)) return false;
    anyone = true;
  }
  return anyone;
}

bool Agents::agent_ended(const std::byte* row, size_t agent) const {
  return agent != kEveryone &&
         std::ranges::any_of(agents_[agent].flags, [&](const Flag& flag) { return flag.set_in(row); });
}

bool Agents::terminated(const std::byte* row) const {
  const auto terminal = [&](const Flag& flag) { return flag.is_terminal && flag.set_in(row); };
  return std::ranges::any_of(shared_, terminal) || std::ranges::any_of(agents_, [&](const Agent& agent) {
           return std::ranges::any_of(agent.flags, terminal);
         });
}

size_t Agents::find(const std::string& key, size_t index, size_t count) const {
  for (size_t i = 0; i < agents_.size(); ++i) {
    // An agent may have several rewards, which are then adjacent in the array.
    const Agent& agent = agents_[i];
    if (agent.key == key && count % agent.count == 0 && index / (count / agent.count) == agent.index)
      return i;
  }
  return kEveryone;
}

}  // namespace replaydb
