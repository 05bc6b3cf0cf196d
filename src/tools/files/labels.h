// The names of a classifier's classes.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace castiron {

/// One label a line; or JSON, as a list or as an object whose keys are the numbers. A blank line before the
/// last label gives an empty one.
std::vector<std::string> read_labels(const std::filesystem::path& path);

/// The labels for so many classes. Empty ones stand for classes without a name if that makes the count right,
/// and are otherwise left out.
std::vector<std::string> labels_for(std::span<const std::string> labels, size_t classes);

}  // namespace castiron
