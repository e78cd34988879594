#pragma once

#include "snapshot/committed_state.h"
#include "table/table_publisher.h"

namespace replaydb {

// Follows a store's data file, and makes a CommittedState of each commit that it finds there. The states
// share what has not changed, and may outlive the loader. One thread at a time.
class StateLoader {
 public:
  struct Settings {
    std::optional<std::string> checkpoint{};  // the checkpoint to load in place of the live store
    // The limit for the table blocks that stay in RAM. As much again of the shared index is mapped.
    uint64_t table_bytes = 8 * kMiB;
    const Locks* locks = nullptr;          // if set, the loader uses and maintains the shared index
    const ValueTable* salvaged = nullptr;  // set by a repair; segments may then be missing
    uint64_t checkpoint_serial = 0;        // if known, it spares reading the other checkpoints
    // If set, the loader keeps its first root, and pins that root's values through `locks`.
    bool is_frozen = false;
  };

  StateLoader(const Path& directory, Settings settings);

  [[nodiscard]] const StateRef& state() const { return state_; }
  [[nodiscard]] const TableBudget& table_budget() const { return *table_budget_; }

  // Returns whether there is a new state.
  bool refresh();
  // Whether a failed check means damage. Call refresh() first. If the result is false, the value was deleted
  // or lies elsewhere, and there may be a new state.
  bool is_damage(const ValueCheckError& error);

 private:
  // What a load may reuse, from the cheapest choice to the safest.
  enum class Trust { earlier_and_index, index, lmdb_only };

  void load(const std::shared_ptr<const DataFile>& data, Trust trust);
  void reload(const std::shared_ptr<const DataFile>& data, Trust trust);
  [[nodiscard]] Root read_root(const LmdbReader& reader, const DataFile& data) const;
  [[nodiscard]] StateRef read_state(const std::shared_ptr<const DataFile>& data, Trust trust) const;
  [[nodiscard]] CheckpointRecord find_checkpoint(const LmdbReader& reader, const Root& root) const;

  Path directory_;
  Settings settings_;
  std::shared_ptr<TableBudget> table_budget_;
  std::optional<TablePublisher> publisher_;
  StateRef state_;
};

[[noreturn]] void fail_no_checkpoint(const Path& directory, const std::optional<std::string>& name,
                                     const std::vector<CheckpointRecord>& existing);

}  // namespace replaydb
