#include <utility>

#include "base/error.h"
#include "base/numeric.h"
#include "base/system.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "runtime/cuda/libraries.h"
#include "runtime/engine_state.h"
#include "runtime/plan_parts.h"
#include "runtime/workspace.h"

namespace castiron {
namespace {

// The hull of several variants' ranges.
template <class Describe>
auto merge_ports(const std::vector<const fb::VariantT*>& variants, Describe describe) {
  auto merged = describe(*variants[0]);
  for (const fb::VariantT* variant : variants) {
    const auto ports = describe(*variant);
    for (size_t i = 0; i < ports.size(); ++i) {
      widen(merged[i].axes, ports[i].axes);
      if constexpr (requires { ports[i].length_axis; }) {
        if (ports[i].length_axis) merged[i].length_axis = ports[i].length_axis;
      }
    }
  }
  return merged;
}

// The caller may change its tensors afterwards.
Lora copy_of(Lora lora) {
  const auto copy = [](Tensor& tensor) {
    tensor = Tensor(tensor.dtype(), tensor.shape(), tensor.data()).owned();
  };
  for (LoraLayer& layer : lora.layers) {
    copy(layer.a);
    copy(layer.b);
  }
  for (auto& [name, values] : lora.replaced) copy(values);
  return lora;
}

}  // namespace

namespace detail {

std::string_view host_architecture() {
#if defined(__aarch64__)
  return "aarch64";
#else
  return "x86_64";
#endif
}

EngineState::EngineState(const Plan& plan, const EngineOptions& options)
    : seed_(options.seed), allocator_(options.allocator), operators_(load_plugins(options.plugins)) {
  if (options.threads < 0)
    fail_invalid("the thread count is {}; give a positive one, or 0 for all cores", options.threads);
  if (!allocator_.allocate != !allocator_.free)
    fail_invalid("the allocator has only one of its two functions; give both, or neither");
  require_whole(plan.data());
  choose_part(plan.data(), options.device);
  if (plan.data().metadata.refitting) refits_.reset(new Refits{plan, plan});
  inputs_ = all_inputs_ =
      merge_ports(variants_, [](const auto& each) { return describe_ports(each.inputs); });
  std::erase_if(inputs_, [](const TensorInfo& input) { return input.has_default; });
  outputs_ = merge_ports(variants_, [](const auto& each) { return describe_ports(each.outputs); });
  states_ = merge_ports(variants_, describe_states);
  if (has_cpu_kernels_)
    pool_ = cpu::make_thread_pool(options.threads > 0 ? options.threads : available_cores());
}

EngineState::~EngineState() { unload(); }

void EngineState::unload() {
  const cuda::ReleaseScope scope(std::exchange(cuda_device_, std::nullopt));
  modules_.clear();
  device_weights_.reset();
  device_offsets_.clear();
  weights_.reset();
  has_cpu_kernels_ = false;
  host_weights_.clear();
  variants_.clear();
  own_variants_.clear();
}

void EngineState::choose_part(const PlanData& plan, const std::string& device) {
  std::vector<std::string> passed_over;
  std::vector<std::string> reasons;
  std::optional<Error> failure;
  for (auto [architecture, gpu, why_not] : rank_parts(plan.metadata, device)) {
    try {
      if (why_not.empty()) {
        cuda_device_ = gpu ? std::optional(gpu->ordinal) : std::nullopt;
        load_part(plan, architecture);
        device_name_ = gpu ? gpu->name : "cpu";
        choice_ = fmt::format("the code for {} runs on {}", architecture, device_name_);
        if (!passed_over.empty())
          choice_ += fmt::format("; that for {} does not, because {}", join(passed_over, " and "),
                                 join(reasons, ", and "));
        return;
      }
    } catch (const Error& error) {
      unload();
      why_not = error.what();
      if (!failure) failure = error;
    }
    passed_over.push_back(architecture);
    if (!contains(reasons, why_not)) reasons.push_back(why_not);
  }
  if (failure) throw Error(*failure);
  fail_invalid(
      "the plan was built for {}, but {}; build it again on this machine, or with --device=cuda,cpu to run "
      "anywhere",
      join(passed_over, " and "), join(reasons, ", and "));
}

void EngineState::load_part(const PlanData& plan, const std::string& architecture) {
  for (const auto& variant : plan.metadata.variants) {
    if (variant->architecture == architecture) variants_.push_back(&own_variants_.emplace_back(*variant));
  }
  const cuda::DeviceScope scope(cuda_device_);
  load_weights(plan.sections);
  for (const fb::VariantT* variant : variants_) {
    for (const auto& block : variant->blocks) {
      for (const auto& step : block->steps) load_step(*step, plan.sections);
    }
  }
  weights_ = std::make_shared<const DerivedWeights>(*this, plan);
}

void EngineState::load_weights(const std::vector<Tensor>& sections) {
  constexpr int64_t kAlignment = 256;
  int64_t total = 0;
  for (const fb::VariantT* variant : variants_) {
    for (const fb::Allocation& allocation : variant->allocations) {
      if (allocation.storage() != fb::Storage::Weight) continue;
      const Tensor& section = sections[allocation.index()];
      if (allocation.place() == fb::Place::Host) {
        host_weights_.emplace(allocation.index(), section);
      } else if (device_offsets_.emplace(allocation.index(), total).second) {
        total += round_up(static_cast<int64_t>(section.byte_size()), kAlignment);
      }
    }
  }
  if (device_offsets_.empty()) return;
  device_weights_ = allocate(allocator_, total, Memory::kDevice);
  for (const auto& [section, offset] : device_offsets_) {
    cuda::copy_async(device_weights_.get() + offset, sections[section].data(), sections[section].byte_size(),
                     nullptr);
  }
  cuda::synchronize(nullptr);
}

void EngineState::load_step(const fb::StepT& step, const std::vector<Tensor>& sections) {
  const auto* launch = step.action.AsLaunch();
  if (launch != nullptr && !launch->library.empty()) {
    std::string why_not;
    const cuda::LibraryFunction function = cuda::find_library(launch->library, why_not);
    if (function == nullptr) {
      fail_invalid(
          "the plan calls {}, which cannot be loaded: {}; install it, or build the plan without --tactics",
          launch->library, why_not);
    }
    if (launch->arguments.size() * sizeof(int64_t) != sizeof(cuda::LibraryCall))
      fail_invalid("the plan's call of {} is damaged; build it again", launch->library);
    libraries_[launch->library] = reinterpret_cast<void*>(function);
  } else if (launch != nullptr) {
    modules_.try_emplace(launch->cubin, bytes_of(sections[launch->cubin]), launch->entry, launch->dependent)
        .first->second.allow_shared_bytes(launch->shared_bytes);
  } else if (step.action.AsCpuKernel() != nullptr) {
    has_cpu_kernels_ = true;
  } else if (const auto* custom = step.action.AsCustom()) {
    const auto found = operators_.find(custom->name);
    if (found == operators_.end() ||
        (custom->place == fb::Place::Device && found->second->run_cuda == nullptr)) {
      fail_invalid(
          "the plan needs the custom operator '{}'; load the plugin that it was built with, with --plugin",
          custom->name);
    }
  }
}

std::byte* EngineState::weight(const fb::Allocation& allocation) const {
  if (allocation.place() == fb::Place::Device)
    return device_weights_.get() + device_offsets_.at(allocation.index());
  return const_cast<std::byte*>(host_weights_.at(allocation.index()).data());
}

std::shared_ptr<const DerivedWeights> EngineState::weights() const {
  if (!refits_) return weights_;
  const std::scoped_lock lock(refits_->switching);
  return weights_;
}

void EngineState::refit(const WeightMap& weights, const Lora* lora) {
  if (!refits_) fail_not_refittable();
  const std::scoped_lock one_at_a_time(refits_->working);
  const Plan own = with_weights(refits_->own, weights);
  const Plan merged = with_lora(own, lora != nullptr ? *lora : refits_->lora);
  Lora kept = lora != nullptr ? copy_of(*lora) : refits_->lora;
  const cuda::DeviceScope scope(cuda_device_);
  std::optional<cuda::RelaxedCaptureScope> relaxed;
  if (cuda_device_) relaxed.emplace();
  auto derived =
      std::make_shared<const DerivedWeights>(*this, merged.data(), weights_.get(), &refits_->merged.data());
  refits_->own = own;
  refits_->merged = merged;
  refits_->lora = std::move(kept);
  const std::scoped_lock lock(refits_->switching);
  weights_.swap(derived);
  ++generation_;
}

Plan EngineState::plan() const {
  if (!refits_) fail_not_refittable();
  const std::scoped_lock lock(refits_->working);
  return refits_->merged;
}

}  // namespace detail

Engine::Engine(const Plan& plan, const EngineOptions& options)
    : state_(std::make_shared<detail::EngineState>(plan, options)) {}

const std::vector<TensorInfo>& Engine::inputs() const { return state_->inputs(); }

const std::vector<TensorInfo>& Engine::all_inputs() const { return state_->all_inputs(); }

const std::vector<TensorInfo>& Engine::outputs() const { return state_->outputs(); }

const std::vector<StateInfo>& Engine::states() const { return state_->states(); }

std::optional<int> Engine::cuda_device() const { return state_->cuda_device(); }

const std::string& Engine::choice() const { return state_->choice(); }

bool Engine::rows_are_independent() const {
  return std::ranges::all_of(state_->variants(), &fb::VariantT::independent_rows);
}

void Engine::refit(const WeightMap& weights) { state_->refit(weights, nullptr); }

void Engine::set_lora(const Lora& lora) { state_->refit({}, &lora); }

Plan Engine::plan() const { return state_->plan(); }

const std::string& Engine::device_name() const { return state_->device_name(); }

}  // namespace castiron
