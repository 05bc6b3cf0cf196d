#include "base/files.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "base/disk_cache.h"

namespace castiron {
namespace {

class Folder : public testing::Test {
 protected:
  Folder() { std::filesystem::create_directories(path_); }
  ~Folder() override { std::filesystem::remove_all(path_); }

  const std::filesystem::path path_ =
      testing::TempDir() + "castiron-" + testing::UnitTest::GetInstance()->current_test_info()->name();
};

TEST_F(Folder, AFileChangesOnlyWhenCommitted) {
  std::ofstream(path_ / "a") << "old";
  AtomicFile(path_ / "a").write("abandoned");
  AtomicFile file(path_ / "a");
  file.write("new");
  EXPECT_EQ(MappedFile::open(path_ / "a", "file")->text(), "old");
  file.commit();
  EXPECT_EQ(MappedFile::open(path_ / "a", "file")->text(), "new");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(path_), {}), 1);
}

TEST_F(Folder, ADamagedCacheEntryIsMissing) {
  setenv("CASTIRON_CACHE", path_.c_str(), 1);
  const DiskCache cache("things");
  cache.put("key", "line\nand more");
  EXPECT_EQ(cache.get("key"), "line\nand more");
  std::ofstream(path_ / "things" / "key", std::ios::app) << "!";
  EXPECT_EQ(cache.get("key"), std::nullopt);
  EXPECT_EQ(cache.get("other"), std::nullopt);
}

TEST_F(Folder, ACacheEntryUnderAnothersNameIsMissing) {
  setenv("CASTIRON_CACHE", path_.c_str(), 1);
  const DiskCache cache("things");
  cache.put("key", "value");
  std::filesystem::copy(path_ / "things", path_ / "others");
  std::filesystem::copy(path_ / "things" / "key", path_ / "things" / "other");
  EXPECT_EQ(cache.get("key"), "value");
  EXPECT_EQ(cache.get("other", [](std::string_view) { return true; }), std::nullopt);
  EXPECT_EQ(DiskCache("others").get("key"), std::nullopt);
}

}  // namespace
}  // namespace castiron
