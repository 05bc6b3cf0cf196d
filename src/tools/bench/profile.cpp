#include "tools/bench/profile.h"

#include <chrono>
#include <set>

#include "base/error.h"
#include "base/numeric.h"
#include "base/text.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/executor.h"
#include "runtime/random_state.h"

namespace castiron {
namespace {

using Shapes = std::vector<InputShape>;

/// Turns a variant's steps into kernels, and follows the buffers between them.
class KernelList {
 public:
  KernelList(const Plan& plan, const fb::VariantT& variant, const Shapes& shapes, State* state = nullptr)
      : variant_(variant), registers_(variant) {
    registers_.refresh();
    registers_.bind_inputs(shapes);
    if (state != nullptr) state->bind(variant, registers_);
    for (size_t i = 0; state == nullptr && i < variant.states.size(); ++i) {
      std::vector<int64_t> tuned;
      for (const auto& axis : variant.states[i]->port->axes) tuned.push_back(axis->opt);
      registers_.bind_state(*variant.states[i], tuned);
    }
    registers_.refresh();
    profile_.variant = summarize(plan, variant);
    add_block(0, 0);
    for (const auto& [buffer, life] : lives_) {
      for (int i = life.first; i <= life.last; ++i) profile_.kernels[i].live_bytes += life.bytes;
    }
  }

  Profile& profile() { return profile_; }
  /// None for a kernel that serves other shapes.
  std::optional<int> number_of(const fb::StepT& step) const {
    const auto found = numbers_.find(&step);
    return found != numbers_.end() ? std::optional(found->second) : std::nullopt;
  }

  static void count_call(const fb::StepT& step, const Registers& registers, KernelProfile& kernel) {
    if (continues_kernel(step)) return;
    ++kernel.calls;
    if (const auto* copy = step.action.AsCopy())
      kernel.bytes += 2 * static_cast<double>(registers[copy->bytes]);
    if (!step.work) return;
    if (!step.work->size_pattern.empty()) {
      std::vector<std::string> values;
      for (const int index : step.work->size_values) values.push_back(std::to_string(registers[index]));
      kernel.step.size = fill_placeholders(step.work->size_pattern, values);
    }
    kernel.operations += static_cast<double>(registers[step.work->operations]);
    kernel.bytes += static_cast<double>(registers[step.work->bytes]);
  }

 private:
  struct Life {
    int first = 0, last = 0;
    int64_t bytes = 0;
  };

  static bool continues_kernel(const fb::StepT& step) {
    return step.action.AsLaunch() != nullptr && !step.work;
  }

  void add_block(int block, int depth) {
    bool is_skipped = false;
    for (const auto& step : variant_.blocks[block]->steps) {
      if (const auto* branch = step->action.AsIf()) {
        add_block(branch->then_block, depth + 1);
        add_block(branch->else_block, depth + 1);
      } else if (const auto* loop = step->action.AsWhile()) {
        const int start = count_of(profile_.kernels);
        add_block(loop->body, depth + 1);
        for (auto& [buffer, life] : lives_) {
          if (life.first < start && life.last >= start) life.last = count_of(profile_.kernels) - 1;
        }
      } else if (is_timed(*step)) {
        if (!continues_kernel(*step)) is_skipped = step->work && registers_[step->work->condition] == 0;
        if (is_skipped) continue;
        if (!continues_kernel(*step) || profile_.kernels.empty()) add_kernel(*step, depth);
        numbers_[step.get()] = count_of(profile_.kernels) - 1;
      }
    }
  }

  void add_kernel(const fb::StepT& step, int depth) {
    KernelProfile& kernel = profile_.kernels.emplace_back(KernelProfile{summarize(variant_, step, depth)});
    // Sizes that depend on data are known only in a run.
    const std::string tuned_size = kernel.step.size;
    count_call(step, registers_, kernel);
    kernel.step.size = tuned_size;
    if (step.work) {
      for (const fb::Access& each : step.work->accesses)
        access(each.buffer(), registers_[each.bytes()], each.written());
    } else if (const auto* copy = step.action.AsCopy()) {
      access(copy->source, registers_[copy->bytes], false);
      access(copy->target, registers_[copy->bytes], true);
    } else if (const auto* read = step.action.AsRead()) {
      access(read->buffer, 0, false);
    } else if (const auto* custom = step.action.AsCustom(); custom != nullptr && !custom->shapes_only) {
      for (const auto& input : custom->inputs) access(input->buffer, 0, false);
      for (const auto& output : custom->outputs) access(output->buffer, 0, true);
    }
  }

  void access(int buffer, int64_t bytes, bool written) {
    const int number = count_of(profile_.kernels) - 1;
    std::vector<int>& producers = profile_.kernels.back().producers;
    for (const int writer : writers_[buffer]) {
      if (!written && writer != number && !contains(producers, writer)) producers.push_back(writer);
    }
    if (written) writers_[buffer].push_back(number);
    if (variant_.allocations[variant_.buffers[buffer].allocation()].storage() != fb::Storage::Working) return;
    Life& life = lives_.try_emplace(buffer, Life{number}).first->second;
    life.last = number;
    life.bytes = std::max(life.bytes, bytes);
  }

  const fb::VariantT& variant_;
  Registers registers_;
  Profile profile_;
  std::unordered_map<const fb::StepT*, int> numbers_;
  std::map<int, std::vector<int>> writers_;
  std::map<int, Life> lives_;
};

// Gives each kernel's time in each run, and leaves the counts of the last in the list.
std::vector<std::vector<double>> time_kernels(Executor& executor, std::span<const External> inputs,
                                              KernelList& list, double seconds) {
  // The second run makes the GPU's graphs.
  constexpr size_t kUntimed = 3;
  constexpr size_t kFewest = 3;
  constexpr size_t kMost = 2000;
  Profile& profile = list.profile();
  std::vector<std::vector<double>> samples(profile.kernels.size());
  executor.time_steps([&](const fb::StepT& step, double milliseconds, const Registers& registers) {
    const std::optional<int> number = list.number_of(step);
    if (!number) return;
    samples[*number].back() += milliseconds;
    KernelList::count_call(step, registers, profile.kernels[*number]);
  });
  const std::vector<External> outputs(profile.variant.outputs.size());
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  size_t runs = 0;
  for (; runs < kUntimed + kFewest || (runs < kUntimed + kMost && std::chrono::steady_clock::now() < end);
       ++runs) {
    for (std::vector<double>& each : samples) each.push_back(0);
    for (KernelProfile& kernel : profile.kernels) kernel.calls = kernel.operations = kernel.bytes = 0;
    executor.run(inputs, outputs);
    executor.synchronize();
  }
  for (std::vector<double>& each : samples) each.erase(each.begin(), each.begin() + kUntimed);
  profile.runs = runs - kUntimed;
  return samples;
}

// An event takes time, and keeps a kernel from starting under the one before it. What the kernels then take
// beyond a plain inference is shared equally among the GPU's calls.
void set_times(std::vector<std::vector<double>> samples, Profile& profile) {
  const auto gpu_calls = [](const KernelProfile& kernel) {
    return kernel.step.device == "cuda" ? kernel.calls : 0;
  };
  double excess = -profile.whole_ms;
  for (const std::vector<double>& each : samples) excess += statistics_of(each).median;
  if (const double calls = profile.sum(gpu_calls); calls > 0)
    profile.overhead_ms = std::max(excess, 0.0) / calls;
  for (size_t i = 0; i < samples.size(); ++i) {
    KernelProfile& kernel = profile.kernels[i];
    for (double& ms : samples[i]) ms = std::max(ms - profile.overhead_ms * gpu_calls(kernel), ms / 10);
    kernel.ms = statistics_of(std::move(samples[i]));
  }
}

void set_rooflines(Profile& profile) {
  for (KernelProfile& kernel : profile.kernels) {
    const auto peaks = profile.peaks.find(kernel.step.device);
    if (peaks == profile.peaks.end()) continue;
    const std::map<std::string, double>& rates = peaks->second.operations_per_second;
    const bool is_gemm = std::set<std::string>{"matmul", "conv", "attention"}.contains(kernel.step.kind);
    const std::string unit =
        is_gemm && rates.contains(kernel.step.precision) ? kernel.step.precision : "fp32";
    kernel.arithmetic_ms = 1000 * kernel.operations / rates.at(unit);
    kernel.memory_ms = 1000 * kernel.bytes / peaks->second.bytes_per_second;
  }
}

}  // namespace

Profile list_kernels(const Plan& plan) {
  const fb::VariantT& variant = *plan.data().metadata.variants.front();
  Shapes shapes;
  for (const TensorInfo& input : describe_ports(variant.inputs)) {
    shapes.push_back({!input.has_default});
    for (const Axis& axis : input.axes) shapes.back().extents.push_back(axis.opt);
  }
  return std::move(KernelList(plan, variant, shapes).profile());
}

Profile profile(const Plan& plan, const EngineOptions& options, const NamedTensors& inputs, double seconds,
                double whole_ms) {
  const detail::EngineState engine(plan, options);
  const cuda::DeviceScope scope(engine.cuda_device());
  std::optional<cuda::Queue> queue;
  std::optional<cuda::Queue::Run> runs;
  if (engine.cuda_device()) runs.emplace(queue.emplace(), nullptr);
  const RandomState random_state(engine);
  Shapes shapes;
  std::vector<External> data;
  for (const TensorInfo& input : engine.all_inputs()) {
    const bool is_fed = inputs.contains(input.name);
    shapes.push_back({is_fed, is_fed ? inputs.at(input.name).shape() : std::vector<int64_t>()});
    data.push_back({is_fed ? const_cast<std::byte*>(inputs.at(input.name).data()) : nullptr});
  }
  State state(engine, queue ? &*queue : nullptr);
  for (size_t i = 0; i < engine.states().size(); ++i) {
    if (const auto found = inputs.find(engine.states()[i].name); found != inputs.end())
      state.write(i, {found->second.dtype(), found->second.shape(), found->second.data()});
  }
  const auto variant = std::ranges::find_if(engine.variants(), [&](const fb::VariantT* each) {
    Registers registers(*each);
    return !registers.bind_inputs(shapes) && !state.bind(*each, registers);
  });
  ensure(variant != engine.variants().end(), "inputs that have run fit no variant");
  Executor executor(engine, **variant, queue ? &*queue : nullptr, random_state.data(), state);
  executor.bind(shapes);
  KernelList list(plan, **variant, shapes, &state);
  Profile& result = list.profile();
  result.whole_ms = whole_ms;
  set_times(time_kernels(executor, data, list, seconds), result);
  if (engine.cuda_device()) result.peaks["cuda"] = gpu_peaks(*engine.cuda_device());
  if (engine.thread_pool() != nullptr) result.peaks["cpu"] = cpu_peaks(engine.thread_pool()->threads());
  set_rooflines(result);
  return std::move(result);
}

}  // namespace castiron
