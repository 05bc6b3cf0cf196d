#include "targets/cpu/cpu_target.h"

#include <fstream>

#include "base/numeric.h"
#include "runtime/cpu/processor.h"
#include "runtime/engine_state.h"
#include "targets/cpu/gemm_tactics.h"
#include "targets/cpu/lower_loop.h"
#include "targets/cpu/tuning_device.h"

namespace castiron::cpu {
namespace {

void add_all_operands(CallBuilder& call) {
  for (int operand = 0; operand < count_of(call.region().operands); ++operand) call.add_buffer(operand);
}

uint8_t first_dtype(const CallBuilder& call) { return static_cast<uint8_t>(call.region().operands[0].dtype); }

format::LoopT describe(const LoopProgram& program, CallBuilder& call) {
  return lower_loop(program, choose_tile(program), call);
}

format::AttentionT describe(const AttentionRegion& work, CallBuilder& call) {
  const Shape& q = work.q.shape;
  call.add_sizes(AttentionSizes<Dim>{q[0], q[1], q[2], work.k.shape[2], q[3], work.v.shape[3],
                                     strided(work.q), strided(work.k), strided(work.v), strided(work.result),
                                     work.bias ? strided(*work.bias) : Strided<Dim>{}});
  for (const View* view : {&work.q, &work.k, &work.v, &work.result}) call.add_buffer(view->operand);
  if (work.bias) call.add_buffer(work.bias->operand);
  return {{},
          static_cast<float>(work.attributes.scale),
          work.attributes.zero_if_masked,
          work.bias.has_value(),
          static_cast<float>(work.attributes.fill_limit.value_or(0))};
}

format::ScanT describe(const ScanRegion& work, CallBuilder& call) {
  call.add_sizes(AxisSizes<Dim>{work.outer, work.extent, work.inner});
  add_all_operands(call);
  return {{}, first_dtype(call), static_cast<uint8_t>(work.fn)};
}

format::TopKT describe(const TopKRegion& work, CallBuilder& call) {
  call.add_sizes(TopKSizes<Dim>{work.rows, work.extent, work.k});
  add_all_operands(call);
  return {{}, first_dtype(call), work.largest};
}

format::ScatterT describe(const ScatterRegion& work, CallBuilder& call) {
  call.add_sizes(AxisSizes<Dim>{work.outer, work.count, work.inner});
  call.add_parameters(work.extents);
  for (const int operand : {0, 1}) call.add_buffer(operand);
  for (const int operand : work.indices) call.add_buffer(operand);
  return {{},
          first_dtype(call),
          count_of(work.indices),
          work.combine.has_value(),
          static_cast<uint8_t>(work.combine.value_or(Fn::kAdd))};
}

format::NmsT describe(const NmsRegion& work, CallBuilder& call) {
  call.add_sizes(NmsSizes<Dim>{work.groups, work.classes, work.count});
  add_all_operands(call);
  return {};
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name") || line.starts_with("CPU part")) {
      return line.substr(std::min(line.find(':') + 2, line.size()));
    }
  }
  return "CPU";
}

class CpuTarget final : public Target {
 public:
  explicit CpuTarget(const TargetOptions& options)
      : options_(options), device_(make_tuning_device(options.threads)) {}

  fb::Place place() const override { return fb::Place::Host; }
  std::string architecture() const override { return std::string(detail::host_architecture()); }
  std::string description() const override { return "the CPU"; }
  const TuningDevice* tuning_device() const override { return device_.get(); }

  Precision precision_for(Precision wanted) const override {
    return wanted == Precision::kInt8 || (wanted == Precision::kBf16 && options_.has_bf16) ? wanted
                                                                                           : Precision::kFp32;
  }

  DType activation_dtype(Precision /*precision*/) const override { return DType::kF32; }

  std::string identity() const override {
    return fmt::format("{}, {}, {} threads", processor_name(), name_of(instruction_set()), options_.threads);
  }

  bool claims(const Graph& graph, const Node& node, Precision precision) const override {
    const auto* conv = node.as<op::Conv>();
    if (conv == nullptr) return true;
    const Shape& weights = graph.type(node.inputs[1]).shape;
    if (precision == Precision::kInt8 && conv->groups > 1 && weights[1] == 1) return false;
    return !contains(weights, Dim(0));
  }

  std::vector<Tactic> tactics(const Region& region) const override {
    return std::visit(Overloaded{
                          [&](const MatMulRegion& work) { return matmul_tactics(region, work); },
                          [&](const ConvRegion& work) { return conv_tactics(region, work); },
                          [&](const auto& work) {
                            const auto build = [&region, &work] {
                              CallBuilder call(region);
                              return call.finish(describe(work, call));
                            };
                            return std::vector<Tactic>{{std::string(kind_of(region)), build}};
                          },
                      },
                      region.work);
  }

 private:
  TargetOptions options_;
  std::unique_ptr<TuningDevice> device_;
};

}  // namespace

std::unique_ptr<Target> make_target(const TargetOptions& options) {
  return std::make_unique<CpuTarget>(options);
}

}  // namespace castiron::cpu
