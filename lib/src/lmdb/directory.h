#pragma once

#include <string_view>

#include "base/file.h"
#include "format/records.h"

// Names, recognises and creates the files in a store's directory. These functions hold no state, and any
// thread may call them. A caller that changes the directory must keep other writers out.
namespace replaydb {

inline constexpr std::string_view kDataFile = "data.mdb";
inline constexpr std::string_view kManifestFile = "replaydb.json";
inline constexpr std::string_view kIndexFile = "replaydb.index";
inline constexpr std::string_view kLockFile = "replaydb.lock";
inline constexpr std::string_view kReserveFile = "replaydb.reserve";
inline constexpr std::string_view kNewDataFile = "replaydb.new";

Path absolute_directory(const Path& path);

// Returns true for a store, and false for a missing path, an empty directory or an unfinished creation.
// Throws CorruptError for a store whose manifest is damaged or missing, or whose data file is missing. Throws
// FormatError for anything else.
bool holds_store(const Path& directory);
// Throws what holds_store() throws, and NotFoundError if there is no store. The advice in the messages suits
// a caller that would not create a store.
void require_store(const Path& directory);

// Throws ReadOnlyError if `file` is a symbolic link. Such a data file can be read, but writing would change a
// file that may be another store's.
void refuse_linked_data_file(const Path& file);

// Returns the format version that a manifest states. Throws CorruptError.
int parse_manifest(std::string_view text);
int stated_format(const Path& directory);
void write_manifest(const Path& directory);
// Call this before a store of format 1 gets its first byte of format 2, so that an older release refuses the
// store by its format version from then on. The caller keeps other commits out.
void upgrade_manifest(const Path& directory);

// Removes what an interrupted creation or rebuild left, and returns the path to build the data file at.
Path begin_data_file(const Path& directory);
// Renames the file from begin_data_file() into place. The store exists from then on.
void publish_data_file(const Path& directory);

// Syncs the manifest, the directory and its parent before a handle's first write. Whoever made the store, or
// copied it here, may not have synced them.
void sync_directory_entries(const Path& directory);

// Deleting from LMDB needs free pages first, so a little space is set aside for a full disk.
void keep_reserve(const Path& directory) noexcept;
// Gives the reserved space back to the file system. The caller holds the commit lock. Returns whether the
// call may have made room.
bool release_reserve(const Path& directory);

// Adds the store's path and the remedy to a CorruptError's text.
[[noreturn]] void fail_damaged(const Path& directory, std::string_view what);

}  // namespace replaydb
