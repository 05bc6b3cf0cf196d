#pragma once

#include <array>
#include <span>
#include <vector>

#include "plan/plan_data.h"

namespace castiron::cuda {

/// What turns a plan's numbers into sizes and addresses for one run.
struct Frame {
  std::span<const int64_t> registers;
  std::span<std::byte* const> buffers;
  int* error_slot = nullptr;
};

/// The values of an fb::ArgumentKind::Overlap.
enum class Overlap : uint8_t { kNone, kLeads, kFollows };

/// A step's Launch with the grid and the arguments of one run. Binding it again allocates nothing.
class BoundLaunch {
 public:
  /// `function` is the driver's, or a LibraryFunction. With `starts_early` it is a dependent launch.
  void bind(const fb::StepT& step, void* function, const Frame& frame, Overlap overlap, bool starts_early);
  /// The same launch in another run.
  void rebind(const Frame& frame);

  void launch(void* stream) const;
  /// Gives the node that such a launch has made in an executable graph this grid and these arguments.
  void patch(void* graph, void* node) const;

  bool operator==(const BoundLaunch& other) const {
    return grid_ == other.grid_ && words_ == other.words_ && maps_ == other.maps_;
  }

 private:
  /// A CUtensorMap.
  struct alignas(128) TensorMap {
    std::array<uint64_t, 16> words{};

    bool operator==(const TensorMap&) const = default;
  };

  void** arguments() const;

  const fb::StepT* step_ = nullptr;
  const fb::LaunchT* spec_ = nullptr;
  void* function_ = nullptr;
  Overlap overlap_ = Overlap::kNone;
  bool starts_early_ = false;
  std::array<unsigned, 3> grid_{};
  std::vector<int64_t> words_;
  std::vector<TensorMap> maps_;
  mutable std::vector<void*> arguments_;
};

}  // namespace castiron::cuda
