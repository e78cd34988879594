#pragma once

#include <string>
#include <vector>

#include "schema/schema.h"

namespace replaydb {

// Reads a row's end flags, such as terminated and truncated. An agent is a key in a dict of flags, an index
// in an array of flags, or both. It points into the schema, which must outlive it. Any thread may call it.
class Agents {
 public:
  static constexpr size_t kEveryone = SIZE_MAX;

  explicit Agents(const Schema& schema);

  [[nodiscard]] bool episode_ended(const std::byte* row) const;
  [[nodiscard]] bool agent_ended(const std::byte* row, size_t agent) const;
  // Whether the flags say that the state is terminal, and not only that the episode is over.
  [[nodiscard]] bool terminated(const std::byte* row) const;

  // Returns the agent that has this key, and item `index` of an array of `count`. Returns kEveryone if no
  // agent does.
  [[nodiscard]] size_t find(const std::string& key, size_t index, size_t count) const;

 private:
  struct Flag {
    const ColumnSpec* column;
    size_t offset;
    bool is_terminal;
    [[nodiscard]] bool set_in(const std::byte* row) const;
  };
  struct Agent {
    std::string key;
    size_t index;
    size_t count;
    std::vector<Flag> flags;
  };

  std::vector<Flag> shared_;
  std::vector<Agent> agents_;
};

}  // namespace replaydb
