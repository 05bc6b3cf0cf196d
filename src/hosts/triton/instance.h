#pragma once

#include <span>

#include "hosts/triton/model.h"
#include "hosts/triton/request.h"
#include "runtime/cuda/device.h"
#include "runtime/workspace.h"

namespace castiron::triton {

/// Serves one batch of requests at a time, with a context and a stream of its own.
class Instance {
 public:
  Instance(InstanceHandle* handle, const Model& model, Engine engine);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  /// Answers and releases each request. A bad one fails alone.
  void execute(std::span<RequestHandle* const> handles);

 private:
  using Group = std::vector<const Request*>;

  /// On the steady clock, in nanoseconds.
  struct Times {
    uint64_t start = 0, compute_start = 0, compute_end = 0;
  };

  std::vector<Group> group(const std::vector<Request>& requests) const;
  void serve(const Group& requests);
  void run(const Group& requests, Times& times);
  void set_input(const std::string& name, const Group& requests);
  /// `first_row` is none if the outputs are all the request's.
  void add_outputs(const Request& request, std::optional<int64_t> first_row, ResponseHandle* response);
  void copy(void* target, const void* source, size_t bytes, std::optional<int> other_gpu);
  /// Takes the failure, if there is one.
  void finish(RequestHandle* request, ResponseHandle* response, Failure* failure, const Times& times);
  void* stream() const { return stream_ ? stream_->handle() : nullptr; }

  InstanceHandle* handle_;
  const Model& model_;
  Engine engine_;
  Context context_;
  std::optional<cuda::Stream> stream_;
  /// The joined inputs, on the engine's device.
  std::map<std::string, Workspace> staged_;
};

}  // namespace castiron::triton
