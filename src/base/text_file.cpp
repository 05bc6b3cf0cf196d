#include "base/text_file.h"

#include "base/error.h"
#include "base/files.h"

namespace castiron {
namespace {

// Notepad starts a file with a byte order mark, and PowerShell writes UTF-16.
std::string decoded(std::string_view bytes) {
  if (!bytes.starts_with("\xff\xfe"))
    return std::string(bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0));
  const std::u16string_view wide(reinterpret_cast<const char16_t*>(bytes.data()), bytes.size() / 2);
  return std::filesystem::path(wide.substr(1)).string();
}

}  // namespace

std::vector<std::string> read_lines(const std::filesystem::path& path, std::string_view role) try {
  const auto file = MappedFile::open(path, role);
  reject_placeholder_file(*file, path, role);
  const std::string text = decoded(file->text());
  if (text.find('\0') != std::string::npos)
    fail_invalid("the {} '{}' is not UTF-8 text; save it as that", role, path.string());
  std::vector<std::string> lines;
  for (std::string_view rest = text; !rest.empty();) {
    rest.remove_prefix(lines.emplace_back(rest.substr(0, rest.find_first_of("\r\n"))).size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(rest.size(), 1));
  }
  return lines;
} catch (const std::filesystem::filesystem_error&) {
  fail_invalid("the {} '{}' is broken UTF-16; save it as UTF-8", role, path.string());
}

void write_text(const std::filesystem::path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace castiron
