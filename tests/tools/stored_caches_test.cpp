// tests/caches holds entries of every cache format, as builds wrote them. They are never written again.
#include <gmock/gmock.h>

#include <cstdlib>

#include "base/disk_cache.h"
#include "base/files.h"
#include "compiler/tuning/timings.h"

namespace castiron {
namespace {

namespace fs = std::filesystem;

struct StoredEntry {
  std::string key, value;
};

// Makes the stored folder the cache, and gives its entries of one kind.
std::vector<StoredEntry> open_stored(const std::string& format, const std::string& kind) {
  const fs::path folder = fs::path(CASTIRON_STORED_CACHES) / format;
  setenv("CASTIRON_CACHE", folder.c_str(), 1);
  std::vector<StoredEntry> entries;
  for (const fs::path& path : fs::directory_iterator(folder / kind)) {
    const std::string text(MappedFile::open(path, "entry")->text());
    entries.push_back({path.filename(), text.substr(text.find('\n') + 1)});
  }
  EXPECT_FALSE(entries.empty());
  return entries;
}

std::string region_of(const StoredEntry& entry) { return entry.value.substr(entry.value.find("\n# ") + 3); }

TEST(StoredCaches, TimingsOfEveryFormatAreUsed) {
  for (const char* format : {"format1", "format2"}) {
    for (const StoredEntry& entry : open_stored(format, "timings")) {
      const auto timings = cached_timings(DiskCache("timings"), entry.key, region_of(entry));
      EXPECT_GT(timings.size(), 1);
      EXPECT_EQ(print_timings(timings) + "# " + region_of(entry), entry.value);
    }
  }
}

TEST(StoredCaches, TimingsOfFormat1MustNameTheRegion) {
  const StoredEntry entry = open_stored("format1", "timings").at(0);
  EXPECT_THAT(cached_timings(DiskCache("timings"), entry.key, "another region"), testing::IsEmpty());
}

TEST(StoredCaches, MachineCodeIsUsedOnlyIfItIsKnownToFitItsKey) {
  const DiskCache cache("cubins");
  for (const StoredEntry& entry : open_stored("format2", "cubins"))
    EXPECT_EQ(cache.get(entry.key), entry.value);
  for (const StoredEntry& entry : open_stored("format1", "cubins")) {
    EXPECT_EQ(cache.get(entry.key), std::nullopt);
    EXPECT_EQ(cache.get(entry.key, [](std::string_view) { return true; }), entry.value);
  }
}

}  // namespace
}  // namespace castiron
