#include "platform/job_limits.h"

#include <fstream>

#include "base/bytes.h"
#include "support/with_directory.h"

namespace replaydb::test {

// The files under `root` stand in for the kernel's.
class JobLimits : public WithDirectory {
 protected:
  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }
  [[nodiscard]] uint64_t memory() const { return platform::memory_limit_bytes(root); }

  const uint64_t machine = memory();
};

TEST_F(JobLimits, SlurmSetsItsLimitAboveTheTask) {
  const std::string job = "sys/fs/cgroup/system.slice/slurmstepd.scope/job_7/";
  write("proc/self/cgroup", "0::/system.slice/slurmstepd.scope/job_7/step_0/user/task_0");
  write(job + "step_0/user/task_0/memory.max", "max");
  EXPECT_EQ(memory(), machine);
  write(job + "memory.max", "104857600");
  write(job + "step_0/user/memory.max", "209715200");
  write(job + "../job_8/memory.max", "4096");
  EXPECT_EQ(memory(), 100 * kMiB);
}

TEST_F(JobLimits, Version1HasAHierarchyForEachController) {
  write("proc/self/cgroup", "12:pids:/other\n4:memory:/slurm/uid_5/job_7\n3:cpu,cpuacct:/slurm\n0::/");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  write("sys/fs/cgroup/memory/other/memory.limit_in_bytes", "4096");
  EXPECT_EQ(memory(), machine);
  write("sys/fs/cgroup/memory/slurm/uid_5/job_7/memory.limit_in_bytes", "104857600");
  EXPECT_EQ(memory(), 100 * kMiB);
  const int cpus = platform::usable_cpus(root);
  write("sys/fs/cgroup/cpu/slurm/cpu.cfs_period_us", "100000");
  write("sys/fs/cgroup/cpu/slurm/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(platform::usable_cpus(root), cpus);
  write("sys/fs/cgroup/cpu/slurm/cpu.cfs_quota_us", "50000");
  EXPECT_EQ(platform::usable_cpus(root), 1);
}

TEST_F(JobLimits, AContainerSeesItsOwnCgroupAsTheTop) {
  write("proc/self/cgroup", "4:memory:/kubepods/burstable/pod1/cri-containerd:2");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "104857600");
  EXPECT_EQ(memory(), 100 * kMiB);
  write("proc/self/cgroup", "0::/");
  write("sys/fs/cgroup/memory.max", "209715200");
  write("sys/fs/cgroup/cpu.max", "100000 100000");
  EXPECT_EQ(memory(), 200 * kMiB);
  EXPECT_EQ(platform::usable_cpus(root), 1);
}

}  // namespace replaydb::test
