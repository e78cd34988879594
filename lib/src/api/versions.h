#pragma once

#include "api/connection.h"

// The calls that make, list and replace a store's versions. Any thread may call them.
namespace replaydb {

std::vector<CheckpointRecord> list_checkpoints(Connection& store);
CheckpointRecord make_checkpoint(Connection& store, const std::optional<std::string>& name,
                                 std::optional<ByteSpan> state, bool replace);
CheckpointRecord restore_checkpoint(Connection& store, const std::optional<std::string>& name, bool cut);
void drop_checkpoint(Connection& store, const std::string& name);
void clear(Connection& store, bool with_checkpoints);
uint64_t drop_episodes(Connection& store, std::span<const int64_t> ids);
std::string read_metadata(const Snapshot& snapshot);
void set_metadata(Connection& store, std::string_view json);
void add_field(Connection& store, const Field& field);
void resize(Connection& store, uint64_t capacity);

Checkpoint describe(const CheckpointRecord& record);
void read_state(const Path& directory, const Checkpoint& checkpoint,
                const std::function<void(ByteSpan)>& consume);

}  // namespace replaydb
