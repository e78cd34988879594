#include "platform/job_limits.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

namespace replaydb::platform {
namespace {

namespace fs = std::filesystem;

// The folders of this process's cgroup and of all its ancestors, in version 1's hierarchy for `controller`
// and in version 2's. Slurm sets a limit some levels above the process. A container may see its own cgroup as
// the top, so some of the folders may not exist.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream lines(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string cgroup;
  while (std::getline(lines, id, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, cgroup)) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    folders.push_back(root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller));
    for (const fs::path& name : fs::path(cgroup).relative_path()) folders.push_back(folders.back() / name);
  }
  return folders;
}

}  // namespace

uint64_t memory_limit_bytes(const fs::path& root) {
  uint64_t least = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      uint64_t limit = 0;
      if (std::ifstream(folder / name) >> limit) least = std::min(least, limit);  // "max" does not parse
    }
  }
  return least;
}

int usable_cpus(const fs::path& root) {
  cpu_set_t allowed;
  double cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                    ? CPU_COUNT(&allowed)
                    : static_cast<int>(std::thread::hardware_concurrency());
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    double quota = 0;
    double period = 0;
    const bool is_read = (std::ifstream(folder / "cpu.max") >> quota >> period) ||
                         ((std::ifstream(folder / "cpu.cfs_quota_us") >> quota) &&
                          (std::ifstream(folder / "cpu.cfs_period_us") >> period));
    if (is_read && quota > 0 && period > 0) cpus = std::min(cpus, std::ceil(quota / period));
  }
  return std::max(static_cast<int>(cpus), 1);
}

}  // namespace replaydb::platform
