#include "hosts/triton/instance.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "runtime/run_into.h"

namespace castiron::triton {
namespace {

uint64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

int64_t total_rows(const std::vector<const Request*>& requests) {
  int64_t rows = 0;
  for (const Request* request : requests) rows += request->rows().value_or(1);
  return rows;
}

std::optional<int> gpu_of(bool is_on_gpu, int64_t device) {
  return is_on_gpu ? std::optional(static_cast<int>(device)) : std::nullopt;
}

}  // namespace

Instance::Instance(InstanceHandle* handle, const Model& model, Engine engine)
    : handle_(handle), model_(model), engine_(std::move(engine)), context_(engine_) {
  const cuda::DeviceScope scope(engine_.cuda_device());
  if (engine_.cuda_device()) stream_.emplace();
}

Instance::~Instance() {
  const cuda::ReleaseScope scope(engine_.cuda_device());
  staged_.clear();
  stream_.reset();
}

void Instance::execute(std::span<RequestHandle* const> handles) {
  std::vector<Request> requests;
  for (RequestHandle* handle : handles) {
    const uint64_t now = now_ns();
    if (Failure* failure = as_failure([&] { requests.push_back(read_request(handle, engine_)); }))
      finish(handle, nullptr, failure, {now, now, now});
  }
  for (const Group& each : group(requests)) serve(each);
}

std::vector<Instance::Group> Instance::group(const std::vector<Request>& requests) const {
  // The proof that rows are independent does not cover an input with a default.
  const auto feeds_default = [&](const Request& request) {
    return std::ranges::any_of(engine_.all_inputs(), [&](const TensorInfo& port) {
      return port.has_default && request.inputs.contains(port.name);
    });
  };
  std::vector<Group> groups;
  for (const Request& request : requests) {
    const auto found = std::ranges::find_if(groups, [&](const Group& each) {
      return model_.joined_rows() > 0 && request.can_join(*each[0]) && !feeds_default(request) &&
             total_rows(each) + total_rows({&request}) <= model_.joined_rows();
    });
    (found != groups.end() ? *found : groups.emplace_back()).push_back(&request);
  }
  return groups;
}

// NOLINTNEXTLINE(misc-no-recursion): a single request is not split.
void Instance::serve(const Group& requests) {
  const uint64_t now = now_ns();
  Times times{now, now, now};
  if (Failure* failure = as_failure([&] { run(requests, times); })) {
    if (requests.size() == 1) return finish(requests[0]->handle, nullptr, failure, times);
    TRITONSERVER_ErrorDelete(failure);
    for (const Request* request : requests) serve({request});
    return;
  }
  log_failure(TRITONBACKEND_ModelInstanceReportBatchStatistics(
      handle_, model_.is_batched() ? total_rows(requests) : 1, times.start, times.compute_start,
      times.compute_end, now_ns()));
  int64_t row = 0;
  for (const Request* request : requests) {
    ResponseHandle* response = nullptr;
    Failure* failure = as_failure([&] {
      check(TRITONBACKEND_ResponseNew(&response, request->handle));
      add_outputs(*request, requests.size() > 1 ? std::optional(row) : std::nullopt, response);
    });
    row += total_rows({request});
    finish(request->handle, response, failure, times);
  }
}

void Instance::run(const Group& requests, Times& times) {
  const cuda::DeviceScope scope(engine_.cuda_device());
  // No copy may still read a request when that is released.
  const auto wait = [](void* queue) { log_failure(as_failure([&] { cuda::synchronize(queue); })); };
  const std::unique_ptr<void, decltype(wait)> guard(stream(), wait);
  for (const TensorInfo& port : engine_.all_inputs()) context_.unset_input(port.name);
  for (const auto& [name, fed] : requests[0]->inputs) set_input(name, requests);
  times.compute_start = now_ns();
  context_.enqueue(stream());
  context_.synchronize();
  times.compute_end = now_ns();
  for (const TensorInfo& port : engine_.outputs()) {
    const std::span<const int64_t> shape = context_.output(port.name).shape;
    if (requests.size() > 1 && (shape.empty() || shape[0] != total_rows(requests)))
      fail_invalid("output '{}' has no row for each of the inputs'", port.name);
  }
}

void Instance::set_input(const std::string& name, const Group& requests) {
  const FedTensor& first = requests[0]->inputs.at(name);
  std::vector<int64_t> shape = first.shape;
  if (requests.size() > 1) shape[0] = total_rows(requests);
  const Memory memory = stream_ ? Memory::kDevice : Memory::kHost;
  std::byte* const staged =
      staged_[name].reserve({}, element_count(shape) * static_cast<int64_t>(size_of(first.dtype)), memory);
  std::byte* next = staged;
  for (const Request* request : requests) {
    for (const FedTensor::Piece& piece : request->inputs.at(name).pieces) {
      copy(next, piece.data, piece.bytes, gpu_of(piece.memory == Memory::kDevice, piece.device));
      next += piece.bytes;
    }
  }
  context_.set_input(name, {first.dtype, shape, staged, memory});
}

void Instance::add_outputs(const Request& request, std::optional<int64_t> first_row,
                           ResponseHandle* response) {
  const cuda::DeviceScope scope(engine_.cuda_device());
  for (const std::string& name : request.wanted) {
    const TensorView view = context_.output(name);
    std::vector<int64_t> shape(view.shape.begin(), view.shape.end());
    size_t offset = 0;
    if (first_row) {
      shape[0] = total_rows({&request});
      offset = *first_row * element_count(view.shape.subspan(1)) * size_of(view.dtype);
    }
    OutputHandle* output = nullptr;
    check(TRITONBACKEND_ResponseOutput(response, &output, name.c_str(), element_type_of(view.dtype).number,
                                       shape.data(), shape.size()));
    const size_t bytes = element_count(shape) * size_of(view.dtype);
    void* target = nullptr;
    MemoryKind memory = stream_ ? MemoryKind::kGpu : MemoryKind::kHost;
    int64_t device = engine_.cuda_device().value_or(0);
    check(TRITONBACKEND_OutputBuffer(output, &target, bytes, &memory, &device));
    copy(target, static_cast<const std::byte*>(view.data) + offset, bytes,
         gpu_of(memory == MemoryKind::kGpu, device));
    if (stream_) stream_->synchronize();
  }
}

// Triton's side of a copy may lie on a GPU even if the engine does not, as in an ensemble.
void Instance::copy(void* target, const void* source, size_t bytes, std::optional<int> other_gpu) {
  if (bytes == 0) return;
  if (stream_) return cuda::copy_async(target, source, bytes, stream());
  if (!other_gpu) return static_cast<void>(std::memcpy(target, source, bytes));
  const cuda::DeviceScope scope(other_gpu);
  cuda::copy_async(target, source, bytes, default_stream());
  cuda::synchronize(default_stream());
}

void Instance::finish(RequestHandle* request, ResponseHandle* response, Failure* failure,
                      const Times& times) {
  constexpr uint32_t kFinalResponse = 1;
  constexpr uint32_t kReleaseAll = 1;
  log_failure(TRITONBACKEND_ModelInstanceReportStatistics(handle_, request, failure == nullptr, times.start,
                                                          times.compute_start, times.compute_end, now_ns()));
  if (response == nullptr) log_failure(TRITONBACKEND_ResponseNew(&response, request));
  if (response != nullptr) log_failure(TRITONBACKEND_ResponseSend(response, kFinalResponse, failure));
  if (failure != nullptr) TRITONSERVER_ErrorDelete(failure);
  log_failure(TRITONBACKEND_RequestRelease(request, kReleaseAll));
}

}  // namespace castiron::triton
