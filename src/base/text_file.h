// Text files that people save.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace castiron {

/// The lines in UTF-8, without their ends or a byte order mark. `role` is as for MappedFile.
std::vector<std::string> read_lines(const std::filesystem::path& path, std::string_view role);

/// Replaces the file whole, or not at all.
void write_text(const std::filesystem::path& path, std::string_view text);

}  // namespace castiron
