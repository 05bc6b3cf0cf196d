// Reads new weights for a plan from the files that users have.
#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/numeric.h"
#include "compiler/compile_graph.h"
#include "compiler/refit/model_weights.h"
#include "frontends/weight_files/npz.h"
#include "frontends/weight_files/peft.h"
#include "frontends/weight_files/safetensors.h"
#include "plan/refitting.h"

namespace castiron {
namespace {

namespace fs = std::filesystem;

// The model is imported as the plan's was, so that equal structures give equal graphs.
WeightMap weights_of_model(const Plan& plan, const fs::path& path,
                           const std::shared_ptr<const MappedFile>& content, const CompileOptions& given) {
  const fb::RefittingT& record = refitting_of(plan.data());
  CompileOptions options;
  for (const auto& [key, value] : plan.options()) set_option(options, key, value);
  options.plugins = given.plugins;
  options.external_data = given.external_data;
  ImportOptions import = import_options(options);
  import.content = content;
  ModelWeights found;
  for (std::vector<ShapeRange>& range : split_ranges(options.shapes)) {
    import.shapes = std::move(range);
    found.import(import, [&](const ImportOptions& each) { return import_model(path, each); });
  }
  WeightMap weights;
  for (const ModelWeights::Entry& entry : found.entries()) {
    weights[entry.weight->name] = entry.weight->values;
    for (const std::string& alias : entry.aliases) weights[alias] = entry.weight->values;
  }
  const auto fail_other = [&](const std::string& how) {
    fail_invalid("'{}' is not the plan's model with other weights, since {}; build a plan from it",
                 path.string(), how);
  };
  for (const auto& own : record.weights) {
    if (!weights.contains(own->name) && own->role != fb::WeightRole::Unused)
      fail_other(fmt::format("it has no weight '{}'", own->name));
  }
  if (found.structure() == record.structure) return weights;
  // Releases may import one model differently.
  const bool is_foreign = record.release != CASTIRON_VERSION;
  if (is_foreign && source_digest(path, content) == record.source) return weights;
  // A weight that differs has a message of its own.
  with_weights(plan, weights);
  if (!is_foreign) fail_other("its nodes, their attributes or their constants differ");
  fail_invalid(
      "the plan is from Castiron {}, and this release cannot tell that '{}' has the nodes of its model; "
      "build a plan from it, or give its weights as a .safetensors or .npz file",
      record.release, path.string());
}

// A .pt2 file is a zip archive too.
bool is_npz(const std::shared_ptr<const MappedFile>& file, const fs::path& path) {
  if (!ZipFile::starts_like_one(file->text())) return false;
  const ZipFile archive(
      file, fmt::format("the archive '{}' is truncated or damaged; copy it again", path.string()));
  return std::ranges::all_of(archive.names(), [](const std::string& name) { return name.ends_with(".npy"); });
}

// A wrapper around the module, in the export or in the adapter, puts its own names in front.
std::string name_in_plan(const std::string& name, const std::vector<WeightInfo>& weights) {
  std::set<std::string> matches;
  for (const WeightInfo& weight : weights) {
    std::vector<std::string> names = weight.aliases;
    names.push_back(weight.name);
    if (contains(names, name)) return name;
    for (const std::string& own : names) {
      if (own.ends_with("." + name) || name.ends_with("." + own)) matches.insert(own);
    }
  }
  return matches.size() == 1 ? *matches.begin() : name;
}

}  // namespace

WeightMap read_weights(const Plan& plan, const fs::path& path, const CompileOptions& options) {
  refitting_of(plan.data());
  if (std::error_code unreadable; fs::is_directory(path, unreadable))
    return weights_of_model(plan, path, nullptr, options);
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path, "weights file");
  if (starts_like_safetensors(file->text())) return read_safetensors(path);
  if (!is_npz(file, path)) return weights_of_model(plan, path, nullptr, options);
  const NpzFile archive(path);
  WeightMap weights;
  for (const std::string& name : archive.names()) weights[name] = archive.read(name);
  return weights;
}

WeightMap read_weights(const Plan& plan, std::span<const std::byte> model, const CompileOptions& options) {
  WeightMap weights = weights_of_model(plan, kModelInMemory, MappedFile::borrow(model), options);
  for (auto& [name, values] : weights) values = values.owned();
  return weights;
}

Lora read_lora(const Plan& plan, const fs::path& path, std::optional<double> scale) {
  if (scale && !std::isfinite(*scale)) fail_invalid("the LoRA's scale is {}; give a finite number", *scale);
  const std::vector<WeightInfo> weights = plan.weights();
  Lora lora = read_peft_adapter(path, scale);
  for (LoraLayer& layer : lora.layers) layer.weight = name_in_plan(layer.weight, weights);
  for (auto& [name, values] : std::exchange(lora.replaced, {}))
    lora.replaced[name_in_plan(name, weights)] = std::move(values);
  return lora;
}

}  // namespace castiron
