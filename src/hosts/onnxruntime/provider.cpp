#include "hosts/onnxruntime/provider.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/numeric.h"
#include "base/text.h"
#include "compiler/compile_graph.h"
#include "hosts/onnxruntime/kernel.h"
#include "hosts/onnxruntime/partition.h"

namespace castiron::onnxruntime {
namespace {

// The provider's options are among the session's, under a prefix.
std::map<std::string, std::string> provider_options(const Ort::ConstSessionOptions& session) {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  const std::string prefix = "ep." + lowercase(kProviderName) + ".";
  std::map<std::string, std::string> options;
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key.starts_with(prefix)) options[key.substr(prefix.size())] = value;
  }
  // ONNX Runtime has chosen the device by it.
  options.erase("device_id");
  return options;
}

// An option may be meant for another part of the model.
void drop_unmatched_patterns(CompileOptions& options, const Subgraph& part, const PartModel& model) {
  std::vector<std::string> shaped;
  for (const Ort::ConstValueInfo& input : part.inputs) {
    shaped.push_back(input.GetName());
    for (const char* axis : input.TypeInfo().GetTensorTypeAndShapeInfo().GetSymbolicDimensions())
      shaped.emplace_back(axis);
  }
  const auto is_unmatched = [](const std::string& pattern, const std::vector<std::string>& names) {
    return std::ranges::none_of(names,
                                [&](const std::string& name) { return matches_wildcard(pattern, name); });
  };
  std::erase_if(options.shapes, [&](const ShapeRange& each) { return is_unmatched(each.input, shaped); });
  std::erase_if(options.layer_precisions,
                [&](const auto& each) { return is_unmatched(each.pattern, model.node_names()); });
  std::erase_if(options.layer_weights,
                [&](const auto& each) { return is_unmatched(each.pattern, model.node_names()); });
  std::erase_if(options.pin_to_cpu,
                [&](const std::string& each) { return is_unmatched(each, model.node_names()); });
}

}  // namespace

Provider::Provider(const std::string& device, const Ort::ConstSessionOptions& session,
                   const OrtLogger& logger)
    : OrtEp{}, logger_(logger), context_settings_(session) {
  constexpr std::array<std::string_view, 7> kChangeTheInterface = {
      "input", "output", "constant", "state", "io-format", "io-mean", "io-scale"};
  building_.device = loading_.engine.device = device;
  for (const auto& [key, text] : provider_options(session)) {
    const Option* option = find_option(key);
    if (contains(kChangeTheInterface, key) ||
        (key == "device" && device != "cpu" && !device.starts_with(text)))
      fail_invalid("the provider on {} cannot take the option '{}' as '{}'; leave it out", device, key, text);
    if (key == "device" && device != "cpu") continue;
    for (const std::string_view value : option != nullptr && option->is_repeatable()
                                            ? split(text, ';')
                                            : std::vector<std::string_view>{text}) {
      if (option == nullptr || option->is_for_building()) set_build_option(building_, key, value);
      if (option != nullptr && option->set_for_loading != nullptr) set_option(loading_, key, value);
    }
  }
  building_.on_note = [&logger](const std::string& note) {
    log(logger, note.starts_with("warning: ") ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_INFO, note);
  };

  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return as_status([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** kernels, OrtNode** context_nodes) noexcept {
    return as_status(
        [&] { static_cast<Provider*>(self)->compile_all({graphs, count}, fused, kernels, context_nodes); });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels, size_t count) noexcept {
    for (OrtNodeComputeInfo* kernel : std::span(kernels, count))
      std::default_delete<Kernel>()(static_cast<Kernel*>(kernel));
  };
  OnRunStart = [](OrtEp*, const OrtRunOptions* run) noexcept -> OrtStatus* {
    const char* setting = Ort::GetApi().GetRunConfigEntry(run, "disable_synchronize_execution_providers");
    set_run_is_asynchronous(setting != nullptr && std::string_view(setting) == "1");
    return nullptr;
  };
}

void Provider::claim(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* claims) const {
  // A subgraph is taken with the node that holds it, which comes later.
  if (graph.GetParentNode()) return;
  const auto fuse = [&](const std::vector<Ort::ConstNode>& nodes) {
    const std::vector<const OrtNode*> handles(nodes.begin(), nodes.end());
    const OrtNodeFusionOptions fusion{ORT_API_VERSION, true};
    Ort::ThrowOnError(
        Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, handles.data(), handles.size(), &fusion));
  };
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  for (const Ort::ConstNode& node : nodes) {
    if (is_own_context_node(node)) fuse({node});
  }
  // What such a model has besides was left to ONNX Runtime when it was compiled.
  if (std::ranges::any_of(nodes, is_own_context_node)) return;
  const auto [parts, refusals] = find_parts(graph, import_options(building_));
  for (const Subgraph& part : parts) fuse(part.nodes);
  for (const std::string& refusal : refusals)
    log(logger_, ORT_LOGGING_LEVEL_INFO, "ONNX Runtime keeps " + refusal);
}

Plan Provider::compile(const Ort::ConstGraph& graph, const Ort::ConstNode& fused, bool is_only) const {
  const Subgraph part{graph.GetNodes(), values_read(fused), values_given(fused)};
  if (part.nodes.size() == 1 && is_own_context_node(part.nodes[0]))
    return load_context(part.nodes[0], graph, context_settings_);
  const PartModel model(graph, part);
  CompileOptions options = building_;
  if (!is_only) drop_unmatched_patterns(options, part, model);
  return compile_ranges(
      [&](const ImportOptions& import, Aliases& aliases) { return model.import(import, &aliases); }, options);
}

void Provider::compile_all(std::span<const OrtGraph* const> graphs, const OrtNode** fused,
                           OrtNodeComputeInfo** kernels, OrtNode** context_nodes) const {
  std::vector<std::unique_ptr<Kernel>> made;
  std::vector<Ort::Node> saved;
  for (size_t i = 0; i < graphs.size(); ++i) {
    const Ort::ConstGraph graph(graphs[i]);
    const Ort::ConstNode node(fused[i]);
    const Plan plan = compile(graph, node, graphs.size() == 1);
    made.push_back(std::make_unique<Kernel>(Engine(plan, loading_.engine), node));
    if (context_settings_.is_enabled) saved.push_back(save_context(plan, node, graph, context_settings_));
  }
  for (size_t i = 0; i < made.size(); ++i) kernels[i] = made[i].release();
  for (size_t i = 0; i < saved.size(); ++i) context_nodes[i] = saved[i].release();
}

}  // namespace castiron::onnxruntime
