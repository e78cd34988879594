#pragma once

#include <replaydb/replaydb.h>

#include "support/arguments.h"
#include "support/output.h"

// What the commands share in opening, describing and changing a store.
namespace replaydb::cli {

inline constexpr uint64_t kMiB = uint64_t{1} << 20;

// These return the size of one step as it is read, counting a variable axis as 1.
uint64_t step_bytes(const FieldInfo& field);
uint64_t step_bytes(const Info& info);
bool is_variable(const FieldInfo& field);

// Options with a small memory budget.
Options small_handle(const Info& info, Mode mode);
Store open_to_read(const std::string& path, const Info& info,
                   const std::optional<std::string>& checkpoint = {});

// Returns the fields that `names` cover, or all fields if there are no names. An unknown name is a usage
// error.
std::vector<FieldInfo> select_fields(const Info& info, const std::vector<std::string>& names);
FieldNames names_of(const std::vector<FieldInfo>& fields);
inline const FieldNames kIdsOnly = std::vector<std::string>{};

Json field_json(const FieldInfo& field);
Json checkpoint_json(const CheckpointInfo& checkpoint);
std::string checkpoint_table(const std::vector<CheckpointInfo>& checkpoints);

// Throws BusyError beside a live writer, so that the user is not asked to confirm in vain. A dry run only
// warns.
void refuse_live_writer(const DroppingArguments& args, const Info& info);
// Returns false for a dry run. Otherwise it asks the user, unless --yes was given. It throws BusyError if the
// store no longer matches `described`, since the user agreed to change the store as it was then.
bool go_ahead(const DroppingArguments& args, const Info& described, const std::string& action);

// Throws if writing `output` would put a file into the store's directory.
void refuse_output_in_store(const std::string& output, const std::string& store);

}  // namespace replaydb::cli
