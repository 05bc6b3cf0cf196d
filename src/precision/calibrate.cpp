#include "precision/calibrate.h"

#include <cmath>

#include "base/error.h"
#include "base/parallel.h"
#include "base/tensor_ops.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "precision/histogram.h"
#include "precision/token_scales.h"

namespace castiron {
namespace {

// What the samples showed of one tensor.
struct Observer {
  RangedTensor tensor;
  Histogram histogram;
  float largest = 0;
  /// For each channel of a tensor that has rows, the weighted sum of its squares.
  std::vector<double> squares;
  double rows = 0;

  void add_rows(std::span<const float> sample, double weight) {
    squares.resize(tensor.row_length);
    for (size_t first = 0; !squares.empty() && first < sample.size();
         first += squares.size(), rows += weight) {
      for (size_t channel = 0; channel < squares.size(); ++channel)
        squares[channel] += weight * sample[first + channel] * sample[first + channel];
    }
  }

  std::vector<double> channel_sizes() const {
    std::vector<double> sizes;
    for (const double sum : squares) sizes.push_back(std::sqrt(sum / rows));
    return sizes;
  }
  int steps() const { return tensor.bounds.lower > -1 ? UINT8_MAX : INT8_MAX; }
};

std::string output_name(std::string_view what, size_t observer) {
  return fmt::format("{} {}", what, observer);
}

// One row from each of `count` equal stretches. Even steps could follow one column of an image.
Val spread_rows(Val rows, const Dim& count) {
  constexpr double kScrambler = 2654435761;
  Builder& builder = rows.builder();
  const Val all = builder.dim_value(rows.dim(0));
  const Val i = iota(builder, count);
  return gather(rows, {(i * all + map(Fn::kRem, i * kScrambler, all)) / builder.dim_value(count)}, 0, false);
}

// Gives the largest magnitudes exactly, and a bounded sample of the rest. The tensors themselves would take
// gigabytes in a model with a large fixed batch.
Graph with_probes(const Graph& graph, std::span<const Observer> observers) {
  constexpr int64_t kMostSampled = 1 << 20;
  std::multimap<ValueId, size_t> watched;
  for (size_t i = 0; i < observers.size(); ++i) watched.emplace(observers[i].tensor.value, i);
  Builder builder(graph.symbols);
  Rewriter rewriter(graph, builder);
  const auto probe = [&](size_t i) {
    const RangedTensor& tensor = observers[i].tensor;
    Val x = cast(rewriter[tensor.value], DType::kF32);
    x = x.rank() == 0 ? unsqueeze(x, 0) : move_axis(x, tensor.channel_axis, -1);
    const Shape shape = x.shape();
    const Val rows = reshape(x, {product(std::span(shape).first(shape.size() - 1)), shape.back()});
    const Dim count =
        min(rows.dim(0), std::max<int64_t>(kMostSampled / std::max<int64_t>(shape.back().opt(), 1), 1));
    builder.add_output(output_name("sample", i), count == rows.dim(0) ? rows : spread_rows(rows, count));
    builder.add_output(output_name("largest", i), reduce(Fn::kMax, map(Fn::kAbs, rows), {0}));
    builder.add_output(output_name("size", i), builder.dim_value(product(shape)));
  };
  for (const Node& node : graph.nodes) {
    builder.set_sources(node.sources);
    rewriter.copy(node);
    for (const ValueId output : node.outputs) {
      for (auto [each, end] = watched.equal_range(output); each != end; ++each) probe(each->second);
    }
  }
  for (const Output& output : graph.outputs) {
    if (output.is_state) builder.add_output(output.name, rewriter[output.value], {}, true);
  }
  return builder.finish();
}

template <class T>
std::span<const T> output_of(const Context& context, std::string_view what, size_t observer) {
  const TensorView view = context.output(output_name(what, observer));
  return {static_cast<const T*>(view.data), static_cast<size_t>(element_count(view.shape))};
}

void observe(Context& context, const Feed& feed, std::span<Observer> observers) {
  for (const auto& [name, tensor] : feed.inputs)
    context.set_input(name, {tensor.dtype(), tensor.shape(), tensor.data()});
  context.reset_state();
  context.enqueue();
  context.synchronize();
  for (size_t i = 0; i < observers.size(); ++i) {
    const std::span sample = output_of<float>(context, "sample", i);
    if (sample.empty()) continue;
    float largest = 0;
    for (const float magnitude : output_of<float>(context, "largest", i)) {
      if (!std::isfinite(magnitude)) {
        fail_invalid(
            "tensor '{}' becomes {} in FP32; check that the samples are prepared as the model expects",
            observers[i].tensor.names[0], std::isnan(magnitude) ? "NaN" : "infinite");
      }
      largest = std::max(largest, magnitude);
    }
    const auto size = static_cast<double>(output_of<int64_t>(context, "size", i)[0]);
    const double weight = feed.weight * size / static_cast<double>(sample.size());
    observers[i].histogram.add(sample, weight, largest);
    observers[i].largest = std::max(observers[i].largest, largest);
    observers[i].add_rows(sample, weight);
  }
}

}  // namespace

void calibrate(const Graph& graph, Precision precision, const std::vector<TensorInfo>& offered,
               const CompileOptions& options, const std::function<Engine(Graph)>& load, Ranges& ranges) {
  std::vector<Observer> observers;
  for (RangedTensor& tensor : find_ranged_tensors(graph, precision)) {
    if (tensor.find_in(ranges) == nullptr) observers.push_back({std::move(tensor)});
  }
  if (observers.empty()) return;
  std::map<std::string, std::vector<std::string>> aliases;
  for (const TensorInfo& input : offered) aliases[input.name] = input.aliases;
  Context context(load(with_probes(graph, observers)));
  for_each_feed(options, describe_inputs(graph, aliases), {offered, 1, "calibrating"}, [&](const Feed& feed) {
    for (const TensorInfo& input : offered) context.unset_input(input.name);
    observe(context, feed, observers);
    return true;
  });
  // FP8's steps grow with the value, so clipping gains it nothing.
  Calibration calibration = options.calibration;
  if (precision == Precision::kFp8) calibration.method = Calibration::Method::kMinMax;
  std::vector<double> chosen(observers.size());
  run_in_parallel(observers.size(), [&](size_t i) {
    chosen[i] = observers[i].histogram.choose_range(calibration, observers[i].steps());
  });
  for (size_t i = 0; i < observers.size(); ++i) {
    for (const std::string& name : observers[i].tensor.names)
      ranges[name] = std::max(ranges[name], static_cast<float>(chosen[i] / kCacheSteps));
    const Observer& each = observers[i];
    if (precision != Precision::kInt8 || each.squares.empty()) continue;
    if (each.tensor.feeds_depthwise) {
      record_uneven_channels(each.tensor.names[0], each.channel_sizes(), chosen[i], each.steps(), ranges);
    } else {
      record_channels(each.tensor.names[0], each.channel_sizes(), each.largest, chosen[i], each.steps(),
                      ranges);
    }
  }
}

}  // namespace castiron
