#include "base/disk_cache.h"

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/system.h"

namespace castiron {
namespace {

std::optional<std::filesystem::path> cache_root() {
  if (const auto chosen = environment("CASTIRON_CACHE")) return *chosen;
  if (const auto caches = environment("XDG_CACHE_HOME")) return std::filesystem::path(*caches) / "castiron";
  if (const auto home = environment("HOME")) return std::filesystem::path(*home) / ".cache" / "castiron";
  return std::nullopt;
}

std::string header_for(std::string_view kind, std::string_view key, std::string_view value) {
  return fmt::format("castiron-cache 2 {}/{} {}\n", kind, key, content_key(value));
}

std::string format1_header_for(std::string_view value) {
  return fmt::format("castiron-cache 1 {}\n", content_key(value));
}

}  // namespace

std::optional<std::string> DiskCache::get(
    const std::string& key, const std::function<bool(std::string_view value)>& is_for_key) const {
  const std::optional<std::filesystem::path> root = cache_root();
  if (!root) return std::nullopt;
  try {
    const auto file = MappedFile::open(*root / kind_ / key, "cache entry");
    const std::string_view value = file->text().substr(file->text().find('\n') + 1);
    const bool is_valid =
        file->text().starts_with(header_for(kind_, key, value)) ||
        (is_for_key && file->text().starts_with(format1_header_for(value)) && is_for_key(value));
    return is_valid ? std::optional<std::string>(value) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void DiskCache::put(const std::string& key, std::string_view value) const {
  const std::optional<std::filesystem::path> root = cache_root();
  if (!root) return;
  try {
    std::error_code ignored;
    std::filesystem::create_directories(*root / kind_, ignored);
    AtomicFile file(*root / kind_ / key);
    file.write(header_for(kind_, key, value));
    file.write(value);
    file.commit();
  } catch (const Error&) {
    return;
  }
}

}  // namespace castiron
