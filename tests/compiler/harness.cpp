#include "compiler/harness.h"

#include <algorithm>

#include "base/text.h"
#include "compiler/compile_graph.h"
#include "ir/evaluate.h"
#include "runtime/cuda/device.h"

namespace castiron::test {
namespace {

// Outputs go to the test's own buffers, which start as garbage and are followed by a fence that must survive.
class PoisonedOutput {
 public:
  PoisonedOutput(const Tensor& like, bool on_gpu)
      : like_(like), host_(DType::kU8, {static_cast<int64_t>(like.byte_size() + kFence)}) {
    if (on_gpu) device_.emplace(host_.byte_size());
  }

  void bind(Context& context, const std::string& name) {
    std::ranges::fill(host_.values<uint8_t>(), kPoison);
    if (device_) device_->upload(bytes_of(host_));
    context.set_output(name, device_ ? device_->data() : host_.data(), like_.byte_size(),
                       device_ ? Memory::kDevice : Memory::kHost);
  }

  bool fence_stands() {
    if (device_) device_->download({host_.data(), host_.byte_size()});
    return std::ranges::all_of(host_.values<uint8_t>().last(kFence),
                               [](uint8_t byte) { return byte == kPoison; });
  }

 private:
  static constexpr size_t kFence = 256;
  static constexpr uint8_t kPoison = 0xff;

  Tensor like_;
  Tensor host_;
  std::optional<cuda::Buffer> device_;
};

}  // namespace

std::string gpu_problem() {
  std::string why_not;
  return cuda::find_device(0, why_not) ? "" : why_not;
}

CompileOptions options_for(const std::string& device, Precision precision) {
  return {.device = device, .precision = precision, .threads = 2, .effort = 0};
}

std::vector<Tensor> random_feed(const Graph& graph, const std::map<std::string, int64_t>& sizes) {
  std::vector<Tensor> feed;
  for (const ValueId input : graph.inputs) {
    std::vector<int64_t> shape;
    for (const Dim& extent : graph.type(input).shape) {
      shape.push_back(extent.evaluate([&](const Symbol& symbol) {
        return sizes.contains(symbol.name) ? sizes.at(symbol.name) : symbol.hint;
      }));
    }
    const DType dtype = graph.type(input).dtype;
    feed.push_back(random_tensor(dtype, shape, feed.size() + 1, is_float(dtype) ? 1 : 4));
  }
  return feed;
}

std::map<std::string, Tensor> by_name(const Graph& graph, const std::vector<Tensor>& feed) {
  std::map<std::string, Tensor> named;
  for (size_t i = 0; i < feed.size(); ++i)
    named[graph.producer(graph.inputs[i]).as<op::Input>()->name] = feed[i];
  return named;
}

testing::AssertionResult plan_matches_reference(const Plan& plan, const Graph& graph,
                                                const std::vector<std::vector<Tensor>>& feeds,
                                                double tolerance, const EngineOptions& options) {
  const Engine engine(plan, options);
  const cuda::DeviceScope scope(engine.cuda_device());
  Context context(engine);
  for (size_t run = 0; run < feeds.size(); ++run) {
    const std::vector<Tensor> expected = evaluate(graph, feeds[run]);
    std::vector<PoisonedOutput> outputs;
    for (const Tensor& each : expected) outputs.emplace_back(each, engine.cuda_device().has_value());
    std::map<std::string, Tensor> first;
    // On a GPU the second run replays a graph.
    for (int repeat = 0; repeat < 2; ++repeat) {
      for (size_t i = 0; i < outputs.size(); ++i) outputs[i].bind(context, graph.outputs[i].name);
      const std::map<std::string, Tensor> actual = context.run(by_name(graph, feeds[run]));
      if (repeat == 0) first = actual;
      for (size_t i = 0; i < outputs.size(); ++i) {
        const std::string& name = graph.outputs[i].name;
        testing::AssertionResult close = is_close(actual.at(name), expected[i], tolerance);
        if (!close) return close << " in output '" << name << "' of feed " << run;
        if (!outputs[i].fence_stands())
          return testing::AssertionFailure() << "output '" << name << "' was overrun";
        if (!identical(actual.at(name), first.at(name)))
          return testing::AssertionFailure() << "output '" << name << "' changes between runs";
      }
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult matches_reference(const Graph& graph, const CompileOptions& options,
                                           const std::vector<std::vector<Tensor>>& feeds, double tolerance) {
  return plan_matches_reference(compile_graph(graph, options), graph, feeds, tolerance,
                                {.threads = 2, .plugins = options.plugins});
}

std::string step_kinds(const Plan& plan) {
  return join(summarize(plan).variants.at(0).steps, " ", [](const StepSummary& step) { return step.kind; });
}

}  // namespace castiron::test
