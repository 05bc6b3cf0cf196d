#include "base/cpu_quota.h"

#include <gtest/gtest.h>

#include <fstream>

#include "base/process.h"

namespace castiron {
namespace {

constexpr const char* kV2Mount = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n";

class CpuQuota : public testing::Test {
 protected:
  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_.path() / name).parent_path());
    std::ofstream(root_.path() / name) << text;
  }
  void write_v1(const std::string& folder, const std::string& quota) const {
    write(folder + "/cpu.cfs_quota_us", quota + "\n");
    write(folder + "/cpu.cfs_period_us", "100000\n");
  }
  std::optional<int64_t> quota() const { return cpu_quota(root_.path()); }

 private:
  TemporaryFolder root_;
};

TEST_F(CpuQuota, WithoutCgroupsThereIsNone) { EXPECT_EQ(quota(), std::nullopt); }

TEST_F(CpuQuota, AContainersOwnIsRoundedUp) {
  write("proc/self/mountinfo", kV2Mount);
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/cpu.max", "max 100000\n");
  EXPECT_EQ(quota(), std::nullopt);
  write("sys/fs/cgroup/cpu.max", "250000 100000\n");
  EXPECT_EQ(quota(), 3);
  write("sys/fs/cgroup/cpu.max", "1000 100000\n");
  EXPECT_EQ(quota(), 1);
}

TEST_F(CpuQuota, TheLeastOnTheWayToTheRootHolds) {
  write("proc/self/mountinfo", kV2Mount);
  write("proc/self/cgroup", "0::/pods/pod:1/job\n");
  write("sys/fs/cgroup/pods/cpu.max", "400000 100000\n");
  write("sys/fs/cgroup/pods/pod:1/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/pods/pod:1/job/cpu.max", "400000 50000\n");
  write("sys/fs/cgroup/pods/neighbour/cpu.max", "100000 100000\n");
  EXPECT_EQ(quota(), 4);
  write("sys/fs/cgroup/pods/pod:1/job/cpu.max", "100000 50000\n");
  EXPECT_EQ(quota(), 2);
}

TEST_F(CpuQuota, Version1IsFoundAmongOtherControllers) {
  write("proc/self/mountinfo",
        "35 27 0:31 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        "36 27 0:32 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
        "37 27 0:33 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n");
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/batch/job\n0::/\n");
  write_v1("sys/fs/cgroup/cpu,cpuacct/other", "100000");
  write_v1("sys/fs/cgroup/cpu,cpuacct/batch/job", "-1");
  EXPECT_EQ(quota(), std::nullopt);
  write_v1("sys/fs/cgroup/cpu,cpuacct/batch", "600000");
  EXPECT_EQ(quota(), 6);
}

TEST_F(CpuQuota, AMountMayShowOnlyAPartOfTheGroups) {
  write("proc/self/mountinfo",
        "36 27 0:32 /machine\\134x2d1 /my\\040groups ro - cgroup cgroup rw,cpu\n"
        "37 27 0:32 /neighbour /theirs ro - cgroup cgroup rw,cpu\n");
  write("proc/self/cgroup", "4:cpu:/machine\\x2d1\n");
  write_v1("my groups", "200000");
  write_v1("theirs", "100000");
  EXPECT_EQ(quota(), 2);
}

}  // namespace
}  // namespace castiron
