#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// Wraps the system calls that POSIX lacks, so that a port needs one more file like linux.cpp. These functions
// hold no state and throw none of the store's errors, and any thread may call them.
namespace replaydb::platform {

// Repeats a system call that a signal cut short.
auto retry_interrupted(auto&& call) {
  for (;;) {
    const auto result = call();
    if (result != -1 || errno != EINTR) return result;
  }
}

// Flags for open(). kOpenOnlyToFollow needs no permission on the file, and serves to follow it across
// renames. kOpenNameless creates an unnamed file in the given directory.
extern const int kOpenOnlyToFollow;
extern const int kOpenNameless;

std::filesystem::path path_of_descriptor(int descriptor);  // empty if the path is not known
// Atomically makes `descriptor` refer to the file that `other` refers to. Returns an errno, or zero.
int replace_descriptor(int descriptor, int other);
// Names the file system of `path`, such as "NFS", if other hosts or mounts may share it without sharing its
// locks. An unknown type counts as remote. Returns nothing for a local type, or if `path` cannot be examined.
std::optional<std::string_view> remote_file_system(const std::filesystem::path& path);

int allocate_file(int descriptor, uint64_t size);  // returns an errno, or zero
// These calls are hints: they report no error, and may do nothing.
void punch_hole(int descriptor, uint64_t offset, uint64_t size);
void start_writeback(int descriptor);
void start_reading(int descriptor, uint64_t offset, uint64_t size);
void expect_random_reads(int descriptor);
// Updates the file's access time once, because some clusters purge files by that time. It then spares later
// reads the update, which the kernel allows only to the file's owner.
void note_last_access(int descriptor);
void drop_from_page_cache(int descriptor);

// Byte-range locks belong to an open file and not to its process. A range with a count of zero has no end.
enum class ByteLock { none, shared, exclusive };
struct ByteRange {
  int64_t begin = 0;
  int64_t count = 0;
};
// Both calls return an errno, or zero. Neither waits for a lock.
int set_byte_lock(int descriptor, ByteLock kind, ByteRange range);
int find_byte_lock(int descriptor, ByteRange range, std::optional<ByteRange>& held_by_another);

// These hints apply to memory from mmap().
void keep_from_children(std::byte* pages, size_t size);
void prefer_huge_pages(std::byte* pages, size_t size);
void release_pages(std::byte* pages, size_t size);  // private pages are zero when next touched

// Gives the pages of freed heap memory back to the kernel.
void release_free_heap();

// Returns a text that two processes share exactly if a process id means the same to both: they run in the
// same boot of a host and in the same PID namespace. The text is empty if it cannot be determined.
std::string process_id_space();
bool has_ended(int64_t pid);  // false unless the process has certainly ended

// Registers an exit handler that turns a status of zero into 1 if `has_failed` returns true. Call this
// function only once. Returns whether the handler was registered.
bool check_at_exit(bool (*has_failed)());

std::optional<uint64_t> resident_bytes(int64_t pid);
bool is_main_thread();
// Counts this thread's voluntary context switches, such as waits for the disk.
uint64_t sleeps_of_this_thread();
void name_this_thread(const char* name);
double coarse_seconds();

}  // namespace replaydb::platform
