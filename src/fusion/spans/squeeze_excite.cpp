#include <algorithm>

#include "base/numeric.h"
#include "fusion/spans/forms.h"
#include "fusion/spans/kinds.h"
#include "fusion/spans/tidy.h"
#include "fusion/splice.h"

namespace castiron {
namespace {

// The part up to the GEMMs, if the region pools a dense [images, pixels, channels].
std::optional<SqueezeExciteRegion> as_squeeze(const Region& region) {
  const auto* program = std::get_if<LoopProgram>(&region.work);
  if (program == nullptr || program->outer.empty() || program->inner.empty() || !region.messages.empty() ||
      !dense_result(region, *program))
    return std::nullopt;
  SqueezeExciteRegion work;
  LoopValue value(*program, program->code.back().as<loop::Store>()->value);
  if (value.is(Fn::kMul) && value[1].literal()) {
    work.factor = *value[1].literal();
    value = value[0];
  }
  work.is_mean = value.averaged().has_value();
  const std::optional<LoopValue> term = work.is_mean ? value.averaged() : value.summed();
  const auto* load = term ? term->instruction().as<loop::Load>() : nullptr;
  const std::vector images(program->outer.begin(), program->outer.end() - 1);
  const loop::Axis& channel = program->outer.back();
  const Shape shape{points_of(images), points_of(program->inner), channel.extent};
  const Index index{position_of(images), position_of(program->inner), channel.variable};
  if (load == nullptr || load->guard || load->gathered ||
      load->offset != offset_of(index, row_major_strides(shape)))
    return std::nullopt;
  work.x = {load->operand, 0, shape, row_major_strides(shape)};
  return work;
}

// Follows the results from one region to the next, and gathers those regions into one.
class Joiner {
 public:
  Joiner(Dataflow& flow, int place, SqueezeExciteRegion squeeze)
      : flow_(flow), places_{place}, work_(std::move(squeeze)) {
    const Region& pool = *flow.region(place);
    region_.operands = {pool.operands[work_.x.operand]};
    region_.sources = pool.sources;

    work_.x.operand = 0;
    buffer_ = dense_result(pool, std::get<LoopProgram>(pool.work)).value();
  }

  std::optional<Offer> run() {
    const Shape& shape = work_.x.shape;
    if (!add_gemm(work_.reduce) || !add_gemm(work_.expand) || work_.reduce.b.shape[2] != shape[2] ||
        work_.expand.b.shape[3] != shape[2] || !add_scale())
      return std::nullopt;
    region_.work = std::move(work_);
    tidy(region_);
    const auto is_passed_on = [&](const Operand& operand) { return contains(passed_, operand.buffer); };
    const std::optional<int> meeting = flow_.meeting_place(places_);
    if (!meeting || std::ranges::any_of(region_.operands, is_passed_on)) return std::nullopt;
    return Offer{places_, {{*meeting, std::move(region_)}}};
  }

 private:
  const Region* next_region() {
    const std::optional<int> reader = flow_.only_reader(buffer_);
    if (!reader) return nullptr;
    passed_.push_back(buffer_);
    places_.push_back(*reader);
    return flow_.region(*reader);
  }

  bool add_gemm(MatMulRegion& gemm) {
    const Region* layer = next_region();
    std::optional<MatMulRegion> work = layer != nullptr && is_layer(*layer) && is_plain_layer(*layer)
                                           ? as_dense_matmul(*layer)
                                           : std::nullopt;
    const std::optional<int> result = work ? dense_result(*layer, work->epilogue) : std::nullopt;
    if (!result || layer->operands[work->a.operand].buffer != buffer_ || work->a.shape[2] != work_.x.shape[0])
      return false;
    // The kernel keeps all weights in one type, which must suit both layers.
    if (places_.size() == 2 || layer->types.b == DType::kF32) {
      region_.precision = layer->precision;
      region_.types = layer->types;
    } else if (layer->types.b != region_.types.b) {
      region_.types.b = DType::kF32;
    }
    region_.weights_name += (region_.weights_name.empty() ? "" : ", ") + layer->weights_name;
    drop_store(work->epilogue);
    gemm = adopt_gemm(region_, *layer, *work);
    buffer_ = *result;
    return true;
  }

  bool add_scale() {
    const Region* loop = next_region();
    const LoopProgram* program = loop != nullptr ? as_elementwise(*loop) : nullptr;
    const Shape& shape = work_.x.shape;
    if (program == nullptr || points_of(program->outer) != product(shape)) return false;
    Index index;
    for (const Dim& extent : shape)
      index.push_back(work_.scale.outer.emplace_back(flow_.new_axis(extent)).variable);
    Splicer splicer(region_, work_.scale);
    splicer.append(*loop, program->code, program->outer,
                   reshape_index(index, shape, extents_of(program->outer)),
                   [&](const loop::Instruction& instruction) -> std::optional<loop::Ref> {
                     if (!loads_from(*loop, instruction, buffer_)) return std::nullopt;
                     const loop::Load& load = *instruction.as<loop::Load>();
                     if (load.gathered || load.offset != index[0] * shape[2] + index[2]) return std::nullopt;
                     return splicer.add({loop::Accumulator{}});
                   });
    return true;
  }

  Dataflow& flow_;
  std::vector<int> places_;
  // The last region's result, and those before it.
  int buffer_ = 0;
  std::vector<int> passed_;
  Region region_;
  SqueezeExciteRegion work_;
};

}  // namespace

std::optional<Offer> join_squeeze_excite(Dataflow& flow, int place) {
  const std::optional<SqueezeExciteRegion> squeeze = as_squeeze(*flow.region(place));
  return squeeze ? Joiner(flow, place, *squeeze).run() : std::nullopt;
}

}  // namespace castiron
