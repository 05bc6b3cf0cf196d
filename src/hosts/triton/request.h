#pragma once

#include <map>
#include <optional>

#include "hosts/triton/api.h"

namespace castiron::triton {

/// An input of a request. Its bytes may lie in several pieces.
struct FedTensor {
  struct Piece {
    const void* data = nullptr;
    uint64_t bytes = 0;
    Memory memory = Memory::kHost;
    int64_t device = 0;
  };

  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  std::vector<Piece> pieces;
};

struct Request {
  RequestHandle* handle = nullptr;
  /// By the plan's names.
  std::map<std::string, FedTensor> inputs;
  std::vector<std::string> wanted;

  /// The first extent that all inputs have, if they have one.
  std::optional<int64_t> rows() const;
  /// Whether the two feed the same inputs, with the same extents after the first.
  bool can_join(const Request& other) const;
};

/// Fails for a request whose names, types or sizes do not fit the plan.
Request read_request(RequestHandle* handle, const Engine& engine);

}  // namespace castiron::triton
