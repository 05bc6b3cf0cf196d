#include "cli/request_files.h"

#include <set>

#include "base/error.h"
#include "base/numeric.h"
#include "base/text.h"
#include "compiler/build_files.h"

namespace castiron::cli {
namespace {

namespace fs = std::filesystem;

bool is_graph_file_name(const std::string& name) {
  const size_t digits = name.find_first_not_of("0123456789");
  return digits >= 2 && digits < name.size() && matches_wildcard("-*.txt", name.substr(digits));
}

// Which passes will change the graph is not known yet. Only a name that the folder has already, or that
// another output is to get, can collide.
void reserve_graph_files(const Request& request, Destinations& destinations) {
  std::set<fs::path> names{request.compile.calibration.save_cache.filename()};
  for (const fs::path& path : destinations.paths()) names.insert(path.filename());
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(request.graph_folder, absent))
    names.insert(path.filename());
  destinations.reserve(request.graph_folder, "the folder of graphs");
  for (const fs::path& name : names) {
    if (is_graph_file_name(name)) destinations.reserve(request.graph_folder / name, "a graph");
  }
}

Destinations outputs_of(const Request& request) {
  Destinations destinations;
  if (request.command == Command::kBuild) destinations.add(request.destination, "the plan");
  if (contains(std::array{Command::kSimplify, Command::kExtract, Command::kReduce}, request.command))
    destinations.add(request.destination, "the new model");
  if (!request.report.empty()) destinations.add(request.report, "the report");
  for (const auto& [name, path] : request.fetches) destinations.add(path, fmt::format("output '{}'", name));
  if (!request.graph_folder.empty()) reserve_graph_files(request, destinations);
  return destinations;
}

}  // namespace

void check_files(const Request& request) {
  const Destinations destinations = check_build_files(request.source, request.compile, outputs_of(request));
  if (!destinations.replaces_any()) return;
  protect_model(destinations, request.model);
  protect_tensor_files(destinations, request.feeds, "a feed");
  protect_tensor_files(destinations, request.expected, "an expected output");
  for (const fs::path& file : list_sample_files(*request.samples)) destinations.protect(file, "a sample");
  destinations.protect(request.image, "the picture");
  destinations.protect(request.labels, "the labels file");
  for (const std::string& word : request.user_command) destinations.protect(word, "named by your command");
}

std::string graph_file_name(int number, const std::string& pass) {
  return fmt::format("{:02}-{}.txt", number, pass);
}

}  // namespace castiron::cli
