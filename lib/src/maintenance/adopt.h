#pragma once

#include <filesystem>
#include <string>

// For the package's own integrations, whose saves are checkpoints.
namespace replaydb {

// Gives the store at `destination` a checkpoint like the source's of that name, in place of any that has the
// name. Only the steps' ids may differ. If there is no store, it becomes a copy of that checkpoint.
// Throws BusyError beside a writer of the destination, and SchemaError if the fields differ.
void adopt_checkpoint(const std::filesystem::path& source, const std::string& name,
                      const std::filesystem::path& destination);

}  // namespace replaydb
