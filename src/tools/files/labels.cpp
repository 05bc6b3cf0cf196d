#include "tools/files/labels.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "base/text_file.h"

namespace castiron {
namespace {

// An entry that is itself a list, such as ["n01440764", "tench"], ends with the name.
std::vector<std::string> labels_in_json(const std::string& text, const std::filesystem::path& path) try {
  const nlohmann::json json = nlohmann::json::parse(text);
  std::vector<std::string> labels;
  for (size_t i = 0; i < json.size(); ++i) {
    const nlohmann::json& entry = json.is_object() ? json.at(std::to_string(i)) : json.at(i);
    labels.push_back(entry.is_array() ? entry.at(entry.size() - 1) : entry);
  }
  return labels;
} catch (const nlohmann::json::exception& error) {
  fail_invalid("the labels file '{}' is neither a list of names nor an object from \"0\" on: {}",
               path.string(), error.what());
}

}  // namespace

std::vector<std::string> read_labels(const std::filesystem::path& path) {
  std::vector<std::string> lines = read_lines(path, "labels file");
  for (std::string& line : lines)
    line.erase(line.find_last_not_of(" \t") + 1).erase(0, line.find_first_not_of(" \t"));
  const std::string text = join(lines, "\n");
  const size_t start = text.find_first_not_of('\n');
  if (start == std::string::npos)
    fail_invalid("the labels file '{}' is blank; put a label on each line", path.string());
  // A label may start with a bracket too, as "[PAD]" does.
  const bool is_json = (text[start] == '[' || text[start] == '{') && nlohmann::json::accept(text);
  if (is_json || lowercase(path.extension().string()) == ".json") return labels_in_json(text, path);
  while (lines.back().empty()) lines.pop_back();
  return lines;
}

std::vector<std::string> labels_for(std::span<const std::string> labels, size_t classes) {
  std::vector<std::string> result(labels.begin(), labels.end());
  if (result.size() != classes) std::erase(result, "");
  return result;
}

}  // namespace castiron
