#include "precision/feeds.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "precision/layers.h"

namespace castiron {
namespace {

std::string axes_text(const TensorInfo& input, bool any_batch) {
  return "[" +
         join(input.axes, ", ",
              [&](const Axis& axis) {
                if (any_batch && &axis == input.axes.data()) return std::string("any");
                if (!axis.max) return axis.name;
                return axis.min == axis.max ? std::to_string(axis.min)
                                            : fmt::format("{} to {}", axis.min, *axis.max);
              }) +
         "]";
}

bool fits(std::span<const int64_t> shape, const TensorInfo& input, bool any_batch) {
  if (shape.size() != input.axes.size()) return false;
  for (size_t i = any_batch ? 1 : 0; i < shape.size(); ++i) {
    if (shape[i] < input.axes[i].min || shape[i] > input.axes[i].max.value_or(kUnbounded)) return false;
  }
  return true;
}

// Floats may have any width, and so may integers that lose nothing.
Tensor checked_values(const Tensor& given, const TensorInfo& input, const std::string& origin) {
  Tensor tensor = converted(given, input.dtype);
  if (is_float(given.dtype()) != is_float(input.dtype) ||
      (!is_float(input.dtype) && !identical(converted(tensor, given.dtype()), given))) {
    fail_invalid(
        "{} gives input '{}' as {}, but the model takes {}; prepare the samples as you would for a run",
        origin, input.name, name_of(given.dtype()), name_of(input.dtype));
  }
  if (!is_float(input.dtype)) return tensor;
  const Tensor floats = converted(tensor, DType::kF32);
  for (const float value : floats.values<float>()) {
    if (std::isfinite(value)) continue;
    fail_invalid("{} holds {} in input '{}'; remove or repair that sample", origin,
                 std::isnan(value) ? "NaN" : "an infinity", input.name);
  }
  return tensor;
}

// Part number `index` along axis 0, with that axis kept or dropped. It does not own its elements.
Tensor part_of(const Tensor& whole, int64_t index, bool keeps_axis) {
  std::vector<int64_t> shape(whole.shape().begin() + 1, whole.shape().end());
  if (keeps_axis) shape.insert(shape.begin(), 1);
  const size_t bytes = whole.byte_size() / whole.shape()[0];
  return {whole.dtype(), std::move(shape), const_cast<std::byte*>(whole.data()) + index * bytes,
          std::make_shared<Tensor>(whole)};
}

class Regrouper {
 public:
  Regrouper(const std::vector<TensorInfo>& inputs, const FeedOptions& how,
            const std::function<bool(const Feed&)>& visit)
      : inputs_(inputs), how_(how), visit_(visit), is_batched_(is_batched(inputs)) {
    for (const TensorInfo& input : inputs) {
      if (!is_batched_ || input.axes.empty()) continue;
      least_ = std::max<int64_t>(input.axes[0].min, 1);
      most_ = std::clamp(how.batch, least_, input.axes[0].max.value_or(kUnbounded));
    }
  }

  bool wants_more() const { return wants_more_; }

  void add(const Tensors& given, const std::string& origin) {
    std::vector<Tensor> tensors;
    std::vector<const TensorInfo*> fed;
    for (const TensorInfo& input : inputs_) {
      const auto found =
          std::ranges::find_if(given, [&](const auto& each) { return input.answers_to(each.first); });
      if (found == given.end() && input.is_optional) continue;
      if (found == given.end()) {
        std::vector<std::string> names;
        for (const auto& each : given) names.push_back(each.first);
        fail_invalid("{} has no values for input '{}', only for {}; give every input, under its name", origin,
                     input.name, names.empty() ? "none" : some_names(names));
      }
      fed.push_back(&input);
      tensors.push_back(checked_values(found->second, input, origin));
    }
    if (fed != fed_) flush();
    fed_ = std::move(fed);
    // One input may be empty, as a decoder's cache is at first.
    if (!tensors.empty() &&
        std::ranges::all_of(tensors, [](const Tensor& each) { return each.size() == 0; })) {
      fail_invalid("{} is empty: input '{}' has the shape {}; give at least one sample", origin,
                   fed_[0]->name, shape_text(tensors[0].shape()));
    }
    add_stack(tensors, origin);
  }

  void finish() {
    flush();
    if (!has_fed_ && !misfit_.empty()) fail_invalid("{}", misfit_);
    if (!has_fed_) fail_invalid("the calibration data holds no samples; give at least one");
  }

 private:
  // Batches may be stacked along one more axis.
  void add_stack(const std::vector<Tensor>& tensors, const std::string& origin) {
    bool is_stack = !tensors.empty();
    for (size_t i = 0; is_stack && i < tensors.size(); ++i) {
      const std::vector<int64_t>& shape = tensors[i].shape();
      is_stack = !shape.empty() && shape[0] == tensors[0].shape()[0] &&
                 fits(std::span(shape).subspan(1), *fed_[i], is_batched_);
    }
    if (!is_stack) return add_batch(tensors, origin);
    for (int64_t index = 0; index < tensors[0].shape()[0]; ++index) {
      std::vector<Tensor> parts;
      for (const Tensor& tensor : tensors) parts.push_back(part_of(tensor, index, false));
      add_batch(parts, origin);
    }
  }

  void add_batch(std::vector<Tensor> tensors, const std::string& origin) {
    const TensorInfo* counted = nullptr;
    int64_t count = 1;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const TensorInfo& input = *fed_[i];
      std::vector<int64_t> shape = tensors[i].shape();
      if (is_batched_ && shape.size() + 1 == input.axes.size()) shape.insert(shape.begin(), 1);
      if (!fits(shape, input, is_batched_)) {
        misfit_ = fmt::format(
            "{} gives input '{}' samples of the shape {}, but the plan takes {}; give samples of that shape",
            origin, input.name, shape_text(tensors[i].shape()), axes_text(input, is_batched_));
        if (how_.skips_misfits) return;
        fail_invalid("{}", misfit_);
      }
      tensors[i] = tensors[i].reshaped(shape);
      if (!is_batched_ || shape.empty()) continue;
      if (counted != nullptr && shape[0] != count) {
        // Axes that the model does not tie together need not count samples.
        if (counted->axes[0].name != input.axes[0].name) return emit(tensors, origin, 1);
        fail_invalid("{} has {} samples for input '{}', but {} for '{}'; give each input as many", origin,
                     count, counted->name, shape[0], input.name);
      }
      counted = &input;
      count = shape[0];
    }
    if (!is_batched_) return emit(tensors, origin, 1);
    for (int64_t index = 0; index < count && wants_more_; ++index) {
      std::vector<Tensor> sample;
      for (const Tensor& tensor : tensors)
        sample.push_back(tensor.shape().empty() ? tensor : part_of(tensor, index, true));
      add_sample(std::move(sample), origin);
    }
  }

  void add_sample(std::vector<Tensor> sample, const std::string& origin) {
    const auto agree = [](const Tensor& a, const Tensor& b) {
      return a.shape().empty() ? identical(a, b) : a.shape() == b.shape();
    };
    if (!pending_.empty() && !std::ranges::equal(sample, pending_[0], agree)) flush();
    if (pending_.empty()) first_origin_ = origin;
    last_origin_ = origin;
    // The iterator may reuse its buffers.
    for (Tensor& tensor : sample)
      tensor = strided_copy(tensor, tensor.shape(), dense_strides(tensor.shape()));
    pending_.push_back(std::move(sample));
    if (std::ssize(pending_) == most_) flush();
  }

  void flush() {
    if (pending_.empty()) return;
    const int64_t count = std::max(std::ssize(pending_), least_);
    std::vector<Tensor> batch = pending_[0];
    for (size_t i = 0; i < batch.size(); ++i) {
      std::vector<int64_t> shape = batch[i].shape();
      if (shape.empty()) continue;
      shape[0] = count;
      batch[i] = Tensor(batch[i].dtype(), shape);
      for (int64_t index = 0; index < count; ++index) {
        const Tensor& sample = pending_[index % pending_.size()][i];
        std::memcpy(batch[i].data() + index * sample.byte_size(), sample.data(), sample.byte_size());
      }
    }
    const double weight = static_cast<double>(pending_.size()) / static_cast<double>(count);
    pending_.clear();
    emit(batch, first_origin_ == last_origin_ ? first_origin_ : first_origin_ + " to " + last_origin_,
         weight);
  }

  void emit(const std::vector<Tensor>& tensors, const std::string& origin, double weight) {
    if (!wants_more_) return;
    Feed feed{{}, origin, weight};
    for (size_t i = 0; i < tensors.size(); ++i) feed.inputs[fed_[i]->name] = tensors[i];
    has_fed_ = true;
    try {
      wants_more_ = visit_(feed);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::kInvalid) throw;
      fail_invalid("with {}: {}", origin, error.what());
    }
  }

  const std::vector<TensorInfo>& inputs_;
  /// Those of the inputs that the current batch has.
  std::vector<const TensorInfo*> fed_;
  const FeedOptions& how_;
  const std::function<bool(const Feed&)>& visit_;
  bool is_batched_;
  int64_t least_ = 1;
  int64_t most_ = 1;
  std::vector<std::vector<Tensor>> pending_;
  std::string first_origin_, last_origin_, misfit_;
  bool has_fed_ = false;
  bool wants_more_ = true;
};

}  // namespace

bool is_batched(const std::vector<TensorInfo>& inputs) {
  const Axis* first = nullptr;
  for (const TensorInfo& input : inputs) {
    if (input.axes.empty()) continue;
    const Axis& axis = input.axes[0];
    const auto mentions = [&](std::string_view word) { return axis.name.find(word) != std::string::npos; };
    if (mentions("seq") || mentions("len") || mentions("time")) return false;
    if (first == nullptr) first = &axis;
    if (axis.min != first->min || axis.max != first->max) return false;
  }
  return first != nullptr && first->max != 0 &&
         std::ranges::any_of(inputs, [](const TensorInfo& input) { return input.axes.size() > 1; });
}

std::vector<TensorInfo> describe_inputs(const Graph& graph,
                                        const std::map<std::string, std::vector<std::string>>& aliases) {
  std::vector<TensorInfo> inputs;
  for (const ValueId value : graph.inputs) {
    const op::Input& declared = *graph.producer(value).as<op::Input>();
    if (declared.fallback || declared.is_state) continue;
    TensorInfo info{.name = declared.name, .dtype = declared.type.dtype, .is_optional = declared.is_optional};
    for (const Dim& extent : std::span(declared.type.shape).subspan(declared.is_optional ? 1 : 0)) {
      const Interval range = extent.range();
      info.axes.push_back({extent.is_constant() ? "" : extent.to_string(), range.min, extent.opt(),
                           range.max < kUnbounded ? std::optional(range.max) : std::nullopt});
    }
    if (const auto found = aliases.find(info.name); found != aliases.end()) info.aliases = found->second;
    inputs.push_back(std::move(info));
  }
  return inputs;
}

void for_each_feed(const CompileOptions& options, const std::vector<TensorInfo>& inputs,
                   const FeedOptions& how, const std::function<bool(const Feed&)>& visit) {
  const auto report = [&](size_t done, size_t total) {
    if (options.on_progress) options.on_progress({how.phase, done, total});
  };
  Regrouper regrouper(inputs, how, visit);
  size_t index = 0;
  for (; regrouper.wants_more(); ++index) {
    const std::optional<SampleBatch> batch = options.samples(index, how.offered);
    if (!batch) break;
    report(index, std::max(batch->total, index + 1));
    regrouper.add(batch->inputs,
                  batch->origin.empty() ? fmt::format("calibration batch {}", index) : batch->origin);
  }
  regrouper.finish();
  report(index, index);
}

}  // namespace castiron
