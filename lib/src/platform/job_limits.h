#pragma once

#include <cstdint>
#include <filesystem>

// Reads what the machine, and the cgroups that Slurm, Kubernetes or Docker have put this process in, allow
// it. Any thread may call these. `root` is where /proc and /sys are found.
namespace replaydb::platform {

// The machine's RAM, capped by the cgroups' limits.
uint64_t memory_limit_bytes(const std::filesystem::path& root = "/");
// The process's affinity, capped by the cgroups' quotas.
int usable_cpus(const std::filesystem::path& root = "/");

}  // namespace replaydb::platform
