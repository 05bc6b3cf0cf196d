#include "compiler/build_files.h"

#include <set>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "frontends/model_files.h"

namespace castiron {

namespace {

namespace fs = std::filesystem;

bool is_graph_file_name(const std::string& name) {
  const size_t digits = name.find_first_not_of("0123456789");
  return digits >= 2 && digits < name.size() && matches_wildcard("-*.txt", name.substr(digits));
}

// Which passes will change the graph is not known yet. Only a name that the folder has already, or that
// another output is to get, can collide.
void reserve_graph_files(const CompileOptions& options, Destinations& destinations) {
  std::set<fs::path> names{options.calibration.save_cache.filename()};
  for (const fs::path& path : destinations.paths()) names.insert(path.filename());
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(options.graph_folder, absent))
    names.insert(path.filename());
  destinations.reserve(options.graph_folder, "the folder of graphs");
  for (const fs::path& name : names) {
    if (is_graph_file_name(name)) destinations.reserve(options.graph_folder / name, "a graph");
  }
}

}  // namespace

CompileOptions writing_graphs(CompileOptions options) {
  if (options.graph_folder.empty()) return options;
  const fs::path folder = std::exchange(options.graph_folder, {});
  if (std::error_code error; !fs::create_directories(folder, error) && error)
    fail_invalid("cannot make the folder '{}': {}; check the path", folder.string(), error.message());
  options.on_graph = [folder, count = std::make_shared<int>(), observer = options.on_graph](
                         const std::string& pass, const std::string& graph) {
    AtomicFile file(folder / fmt::format("{:02}-{}.txt", (*count)++, pass));
    file.write(graph);
    file.commit();
    if (observer) observer(pass, graph);
  };
  return options;
}

void protect_model(const Destinations& destinations, const std::filesystem::path& model) {
  if (model.empty() || !destinations.replaces_any()) return;
  destinations.protect(model, "being read");
  for (const std::filesystem::path& part : parts_of_model(model))
    destinations.protect(part, fmt::format("a part of the model '{}'", model.string()));
}

Destinations check_build_files(const std::filesystem::path& model, const CompileOptions& options,
                               Destinations destinations) {
  const Calibration& calibration = options.calibration;
  if (!options.graph_folder.empty()) reserve_graph_files(options, destinations);
  // The saved cache keeps the ranges that were read, so it alone may take the place of their file.
  destinations.protect(calibration.cache, "the calibration cache");
  if (!calibration.save_cache.empty()) destinations.add(calibration.save_cache, "the calibration cache");
  for (const std::filesystem::path& plugin : options.plugins) destinations.protect(plugin, "a plugin");
  protect_model(destinations, model);
  if (!options.external_data.empty() && destinations.replaces_any()) {
    const fs::path folder = fs::is_directory(model) ? model : model.parent_path();
    for (const fs::path& part : parts_of_model(model))
      destinations.protect(options.external_data / part.lexically_proximate(folder), "a part of the model");
  }
  return destinations;
}

}  // namespace castiron
