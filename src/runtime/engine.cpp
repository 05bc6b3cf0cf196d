#include "base/error.h"
#include "base/numeric.h"
#include "base/system.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "runtime/cuda/libraries.h"
#include "runtime/engine_state.h"

namespace castiron {
namespace {

// The hull of several variants' ranges.
std::vector<TensorInfo> merge_ports(const std::vector<const fb::VariantT*>& variants, bool inputs) {
  std::vector<TensorInfo> merged = describe_ports(inputs ? variants[0]->inputs : variants[0]->outputs);
  for (const fb::VariantT* variant : variants) {
    const std::vector<TensorInfo> ports = describe_ports(inputs ? variant->inputs : variant->outputs);
    for (size_t i = 0; i < ports.size(); ++i) {
      for (size_t j = 0; j < ports[i].axes.size(); ++j) {
        Axis& axis = merged[i].axes[j];
        const Axis& other = ports[i].axes[j];
        axis.min = std::min(axis.min, other.min);
        axis.max = axis.max && other.max ? std::max(axis.max, other.max) : std::nullopt;
        if (axis.name.empty()) axis.name = other.name;
      }
    }
  }
  return merged;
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

EngineState::EngineState(Plan plan, const EngineOptions& options)
    : plan_(std::move(plan)), operators_(load_plugins(options.plugins)) {
  if (options.threads < 0)
    fail_invalid("the thread count is {}; give a positive one, or 0 for all cores", options.threads);
  choose_variants(options.device);
  inputs_ = merge_ports(variants_, true);
  outputs_ = merge_ports(variants_, false);
  const cuda::DeviceScope scope(cuda_device_);
  try {
    upload_weights();
    for (const fb::VariantT* variant : variants_) {
      for (const auto& block : variant->blocks) {
        for (const auto& step : block->steps) load_step(*variant, *step);
      }
    }
  } catch (...) {
    release_device();
    throw;
  }
  if (!kernels_.empty())
    pool_ = cpu::make_thread_pool(options.threads > 0 ? options.threads : available_cores());
}

EngineState::~EngineState() {
  const cuda::DeviceScope scope(cuda_device_);
  release_device();
}

void EngineState::release_device() {
  modules_.clear();
  device_weights_.reset();
}

void EngineState::choose_variants(const std::string& device) {
  const std::optional<int> ordinal = device == "auto" ? 0 : cuda::parse_device(device);
  if (!ordinal && device != "cpu")
    fail_invalid("there is no device '{}'; use auto, cpu, cuda or cuda:N", device);
  std::vector<std::string> offered;
  std::string why_not;
  std::optional<cuda::DeviceInfo> gpu;
  const auto fits = [&](const fb::VariantT& variant) {
    if (variant.place == fb::Place::Host)
      return (device == "auto" || device == "cpu") && variant.architecture == host_architecture();
    if (!ordinal) return false;
    gpu = cuda::find_device(*ordinal, why_not);
    if (gpu) why_not = fmt::format("the {} is sm_{}", gpu->name, gpu->capability);
    return gpu && cuda::runs_on(variant.architecture, *gpu);
  };
  for (const auto& variant : plan_.data().metadata.variants) {
    if (!contains(offered, variant->architecture)) offered.push_back(variant->architecture);
    if (variants_.empty() ? fits(*variant) : variant->architecture == variants_[0]->architecture)
      variants_.push_back(variant.get());
  }
  if (variants_.empty()) {
    fail_invalid(
        "the plan was built for {}, but {}; build it again on this machine, or with --device cuda,cpu to run "
        "anywhere",
        join(offered, " and "),
        why_not.empty() ? fmt::format("'{}' on {} was asked for", device, host_architecture()) : why_not);
  }
  if (variants_[0]->place == fb::Place::Device) {
    cuda_device_ = gpu->ordinal;
    device_name_ = gpu->name;
  }
  choice_ = fmt::format("the code for {} runs on {}", variants_[0]->architecture, device_name_);
  offered.erase(std::ranges::find(offered, variants_[0]->architecture), offered.end());
  if (!offered.empty()) {
    choice_ += fmt::format(
        "; that for {} does not, because {}", join(offered, " and "),
        why_not.empty() ? fmt::format("'{}' on {} was asked for", device, host_architecture()) : why_not);
  }
}

void EngineState::upload_weights() {
  constexpr int64_t kAlignment = 256;
  const std::vector<Tensor>& sections = plan_.data().sections;
  int64_t total = 0;
  for (const fb::VariantT* variant : variants_) {
    for (const fb::Allocation& allocation : variant->allocations) {
      if (allocation.storage() != fb::Storage::Weight || allocation.place() != fb::Place::Device) continue;
      if (device_offsets_.emplace(allocation.index(), total).second) {
        total += round_up(static_cast<int64_t>(sections[allocation.index()].byte_size()), kAlignment);
      }
    }
  }
  if (device_offsets_.empty()) return;
  device_weights_.emplace(total);
  for (const auto& [section, offset] : device_offsets_) {
    cuda::copy_async(device_weights_->data() + offset, sections[section].data(),
                     sections[section].byte_size(), nullptr);
  }
  cuda::synchronize(nullptr);
}

void EngineState::load_step(const fb::VariantT& variant, const fb::StepT& step) {
  const std::vector<Tensor>& sections = plan_.data().sections;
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
    modules_.try_emplace(launch->cubin, bytes_of(sections[launch->cubin]), launch->entry,
                         launch->shared_bytes);
  } else if (const auto* call = step.action.AsCpuKernel()) {
    std::vector<std::span<const std::byte>> constants;
    for (const int buffer : call->buffers) {
      const fb::Allocation& allocation = variant.allocations[variant.buffers[buffer].allocation()];
      constants.push_back(allocation.storage() == fb::Storage::Weight ? bytes_of(sections[allocation.index()])
                                                                      : std::span<const std::byte>());
    }
    kernels_[call] =
        cpu::load_kernel(std::as_bytes(std::span(call->description)), constants, call->parameters.size());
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
    return device_weights_->data() + device_offsets_.at(allocation.index());
  return const_cast<std::byte*>(plan_.data().sections[allocation.index()].data());
}

}  // namespace detail

Engine::Engine(const Plan& plan, const EngineOptions& options)
    : state_(std::make_shared<const detail::EngineState>(plan, options)) {}

const std::vector<TensorInfo>& Engine::inputs() const { return state_->inputs(); }

const std::vector<TensorInfo>& Engine::outputs() const { return state_->outputs(); }

std::optional<int> Engine::cuda_device() const { return state_->cuda_device(); }

const std::string& Engine::choice() const { return state_->choice(); }

const std::string& Engine::device_name() const { return state_->device_name(); }

}  // namespace castiron
