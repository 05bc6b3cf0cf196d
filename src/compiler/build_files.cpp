#include "compiler/build_files.h"

#include "base/error.h"
#include "frontends/model_files.h"

namespace castiron {

void protect_model(const Destinations& destinations, const std::filesystem::path& model) {
  if (model.empty() || !destinations.replaces_any()) return;
  destinations.protect(model, "being read");
  for (const std::filesystem::path& part : parts_of_model(model))
    destinations.protect(part, fmt::format("a part of the model '{}'", model.string()));
}

Destinations check_build_files(const std::filesystem::path& model, const CompileOptions& options,
                               Destinations destinations) {
  const Calibration& calibration = options.calibration;
  // The saved cache keeps the ranges that were read, so it alone may take the place of their file.
  destinations.protect(calibration.cache, "the calibration cache");
  if (!calibration.save_cache.empty()) destinations.add(calibration.save_cache, "the calibration cache");
  for (const std::filesystem::path& plugin : options.plugins) destinations.protect(plugin, "a plugin");
  protect_model(destinations, model);
  return destinations;
}

}  // namespace castiron
