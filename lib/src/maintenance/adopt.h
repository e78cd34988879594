#pragma once

#include <filesystem>
#include <string>

// Moves a checkpoint between stores, for the package's own integrations, which save their state as
// checkpoints. Any thread may call it.
namespace replaydb {

// Copies the source's checkpoint `name` into the store at `destination`, in place of any checkpoint of that
// name. Only the steps' ids may change. If the destination has no store, it becomes a copy of the checkpoint.
// Throws BusyError if the destination has a writer, and SchemaError if the fields differ.
void adopt_checkpoint(const std::filesystem::path& source, const std::string& name,
                      const std::filesystem::path& destination);

}  // namespace replaydb
