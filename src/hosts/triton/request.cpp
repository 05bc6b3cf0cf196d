#include "hosts/triton/request.h"

#include <algorithm>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "base/text.h"

namespace castiron::triton {
namespace {

void add_input(InputHandle* input, const Engine& engine, Request& request) {
  const char* name = nullptr;
  int type = 0;
  const int64_t* shape = nullptr;
  uint32_t rank = 0;
  uint32_t piece_count = 0;
  check(TRITONBACKEND_InputProperties(input, &name, &type, &shape, &rank, nullptr, &piece_count));
  const auto port = std::ranges::find_if(engine.all_inputs(),
                                         [&](const TensorInfo& each) { return each.answers_to(name); });
  if (port == engine.all_inputs().end() || type != element_type_of(port->dtype).number)
    fail_invalid("the plan has no input '{}' of that type; see the model's metadata", name);
  FedTensor& fed = request.inputs[port->name] = {port->dtype, {shape, shape + rank}};
  uint64_t total = 0;
  for (uint32_t i = 0; i < piece_count; ++i) {
    FedTensor::Piece& piece = fed.pieces.emplace_back();
    MemoryKind memory = MemoryKind::kHost;
    check(TRITONBACKEND_InputBuffer(input, i, &piece.data, &piece.bytes, &memory, &piece.device));
    piece.memory = memory == MemoryKind::kGpu ? Memory::kDevice : Memory::kHost;
    total += piece.bytes;
  }
  if (const uint64_t needed = element_count(fed.shape) * size_of(fed.dtype); total != needed)
    fail_invalid("input '{}' has {} bytes, but its shape {} needs {}", name, total, shape_text(fed.shape),
                 needed);
}

}  // namespace

std::optional<int64_t> Request::rows() const {
  std::optional<int64_t> common;
  for (const auto& [name, fed] : inputs) {
    if (fed.shape.empty() || fed.shape[0] != common.value_or(fed.shape[0])) return std::nullopt;
    common = fed.shape[0];
  }
  return common;
}

bool Request::can_join(const Request& other) const {
  const auto are_alike = [](const auto& a, const auto& b) {
    return a.first == b.first &&
           std::ranges::equal(std::span(a.second.shape).subspan(1), std::span(b.second.shape).subspan(1));
  };
  return rows() && other.rows() && std::ranges::equal(inputs, other.inputs, are_alike);
}

Request read_request(RequestHandle* handle, const Engine& engine) {
  Request request{handle};
  uint32_t count = 0;
  check(TRITONBACKEND_RequestInputCount(handle, &count));
  for (uint32_t i = 0; i < count; ++i) {
    InputHandle* input = nullptr;
    check(TRITONBACKEND_RequestInputByIndex(handle, i, &input));
    add_input(input, engine, request);
  }
  check(TRITONBACKEND_RequestOutputCount(handle, &count));
  for (uint32_t i = 0; i < count; ++i) {
    const char* name = nullptr;
    check(TRITONBACKEND_RequestOutputName(handle, i, &name));
    request.wanted.emplace_back(name);
  }
  return request;
}

}  // namespace castiron::triton
