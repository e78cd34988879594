#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// Every system call that POSIX lacks, so that a port needs one more file like linux.cpp. These hold no state,
// throw no errors of the store, and any thread may call them. A hint may do nothing.
namespace replaydb::platform {

// Repeats a system call that a signal cut short.
auto retry_interrupted(auto&& call) {
  for (;;) {
    const auto result = call();
    if (result != -1 || errno != EINTR) return result;
  }
}

// Flags for open(): one that needs no permission, and one for a file without a name in that directory.
extern const int kOpenOnlyToFollow;
extern const int kOpenNameless;

std::filesystem::path path_of_descriptor(int descriptor);  // empty if it is not known
// Makes `descriptor` refer to the other's file, in one step. Returns an errno, or zero.
int replace_descriptor(int descriptor, int other);
// The kind of a file system that other hosts or mounts may share without sharing its locks, such as "NFS".
// Only those that are known to be local have none.
std::optional<std::string_view> remote_file_system(const std::filesystem::path& path);

int allocate_file(int descriptor, uint64_t size);  // returns an errno, or zero
// Hints.
void punch_hole(int descriptor, uint64_t offset, uint64_t size);
void start_writeback(int descriptor);
void start_reading(int descriptor, uint64_t offset, uint64_t size);
void expect_random_reads(int descriptor);
// Notes one access, for the clusters that purge files by its time, and spares later reads that work. Only the
// file's owner may.
void note_last_access(int descriptor);
void drop_from_page_cache(int descriptor);

// Locks on bytes that belong to an open file and not to its process. A count of zero has no end.
enum class ByteLock { none, shared, exclusive };
struct ByteRange {
  int64_t begin = 0;
  int64_t count = 0;
};
// Both return an errno, or zero. The first does not wait.
int set_byte_lock(int descriptor, ByteLock kind, ByteRange range);
int find_byte_lock(int descriptor, ByteRange range, std::optional<ByteRange>& held_by_another);

// For memory from mmap().
void keep_from_children(std::byte* pages, size_t size);
void prefer_huge_pages(std::byte* pages, size_t size);
void release_pages(std::byte* pages, size_t size);  // private ones are zero when next touched

// Gives the pages of freed heap memory back to the kernel.
void release_free_heap();

// The same text in all processes that see each other under the same ids, and in no others. Empty if unknown.
std::string process_id_space();
bool has_ended(int64_t pid);  // false if that is not certain

// After exit() has begun, a status of zero becomes 1 if `has_failed` returns true. Call it once.
bool check_at_exit(bool (*has_failed)());

uint64_t physical_memory_bytes();
std::optional<uint64_t> resident_bytes(int64_t pid);
// The CPUs that this process may use: its affinity, capped by its cgroup's quota.
int usable_cpus();
bool is_main_thread();
uint64_t sleeps_of_this_thread();
void name_this_thread(const char* name);
double coarse_seconds();

}  // namespace replaydb::platform
