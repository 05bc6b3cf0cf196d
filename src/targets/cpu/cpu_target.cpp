#include "targets/cpu/cpu_target.h"

#include <fstream>

#include "base/error.h"
#include "base/numeric.h"
#include "plan/plan_data.h"
#include "runtime/cpu/loops/tile.h"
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

// The bias as a view, if its program only loads float32 at even steps.
std::optional<View> stored_bias(const AttentionRegion& work, const Region& region) {
  const auto* load = work.bias && work.bias->code.size() == 1 ? work.bias->code[0].as<loop::Load>() : nullptr;
  if (load == nullptr || region.operands[load->operand].dtype != DType::kF32) return std::nullopt;
  View view{load->operand, load->offset};
  for (const loop::Axis& axis : work.bias->outer) {
    const std::optional<Affine> affine = as_affine(view.offset, axis.variable);
    if (!affine || affine->stride.has_index()) return std::nullopt;
    view.offset = affine->base;
    view.strides.push_back(affine->stride);
  }
  return view;
}

format::AttentionT describe(const AttentionRegion& work, CallBuilder& call) {
  const Shape& q = work.q.shape;
  const std::optional<View> stored = stored_bias(work, call.region());
  call.add_sizes(AttentionSizes<Dim>{q[0], q[1], q[2], work.k.shape[2], q[3], work.v.shape[3],
                                     strided(work.q), strided(work.k), strided(work.v), strided(work.result),
                                     stored ? strided(*stored) : Strided<Dim>{}});
  for (const View* view : {&work.q, &work.k, &work.v, &work.result}) call.add_buffer(view->operand);
  if (stored) call.add_buffer(stored->operand);
  format::AttentionT attention;
  attention.scale = static_cast<float>(work.attributes.scale);
  attention.zero_if_masked = work.attributes.zero_if_masked;
  attention.biased = stored.has_value();
  attention.fill_limit = static_cast<float>(work.attributes.fill_limit.value_or(0));
  attention.soft_cap = static_cast<float>(work.attributes.soft_cap.value_or(0));
  attention.k_sharers = work.k_sharers;
  attention.v_sharers = work.v_sharers;
  if (work.bias && !stored) {
    constexpr int kKeyAxis = 3;
    LoopProgram row = *work.bias;
    row.code.push_back(
        {loop::Store{work.result.operand, row.outer[kKeyAxis].variable, count_of(row.code) - 1}});
    attention.bias = std::make_unique<format::LoopT>(
        lower_loop(row, {.column_axis = kKeyAxis, .most_columns = kTileSize}, call));
  }
  if (const std::optional<View>& spans = work.spans) {
    const int offset = call.parameter(spans->offset);
    const int batch_stride = call.parameter(spans->strides[0]);
    attention.span_head_stride = call.parameter(spans->strides[1]);
    attention.spans = std::make_unique<format::Rows>(call.buffer(spans->operand), offset, batch_stride,
                                                     call.parameter(spans->strides[2]));
  }
  return attention;
}

format::MomentsT describe(const MomentsRegion& work, CallBuilder& call) {
  const View& x = work.x;
  call.add_sizes(MomentsSizes<Dim>{x.shape[0], x.shape[1], x.shape[2], x.offset, x.strides[0], x.strides[1]});
  for (const int operand : {x.operand, work.result}) call.add_buffer(operand);
  return {{}, work.attributes.groups, static_cast<float>(work.attributes.epsilon)};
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
  if (work.undo) {
    call.add_parameters(work.undo->pitches);
    for (const int operand : {work.undo->places, work.undo->rows}) call.add_buffer(operand);
  }
  return {{},
          first_dtype(call),
          count_of(work.indices),
          work.combine.has_value(),
          static_cast<uint8_t>(work.combine.value_or(Fn::kAdd)),
          work.undo.has_value()};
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
    if (precision == Precision::kFp8) return false;
    const auto* conv = node.as<op::Conv>();
    if (conv == nullptr) return true;
    if (conv->strides.size() != 2) return false;
    const Shape& weights = graph.type(node.inputs[1]).shape;
    if (precision == Precision::kInt8 && conv->groups > 1 && weights[1] == 1) return false;
    return !contains(weights, Dim(0));
  }

  std::vector<Tactic> tactics(const Region& region) const override {
    return std::visit(Overloaded{
                          [&](const MatMulRegion& work) { return matmul_tactics(region, work); },
                          [&](const ConvRegion& work) { return conv_tactics(region, work); },
                          [](const RecurrenceRegion&) -> std::vector<Tactic> {
                            fail_internal("the CPU runs a recurrence as a loop");
                          },
                          [](const SqueezeExciteRegion&) { return std::vector<Tactic>(); },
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
