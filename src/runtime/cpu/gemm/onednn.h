// oneDNN 3, opened at run time. Its few numbers are declared here, so that building Castiron does not need
// it.
#pragma once

#include <cpu_kernels_generated.h>

#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "base/tactic_library.h"
#include "castiron/tensor.h"
#include "runtime/cpu/copy.h"

namespace castiron::cpu {

bool has_onednn(std::string& why_not);

/// Convolves dense channels-last images that need no padding, on the calling thread alone.
class OneDnnConv {
 public:
  /// `weights` is [blocks, filters of a block, kernel h, kernel w, channels], of the images' type.
  OneDnnConv(Tensor weights, const format::Window& down, const format::Window& across);

  /// For one size of image.
  struct Primitive {
    TacticLibrary::Object description, code;
    const std::vector<Tensor>* weights;
    size_t scratch_bytes;
  };

  /// Made on first use, from any thread. Throws kUnsupported if oneDNN declines.
  std::shared_ptr<const Primitive> primitive(Extent image) const;

  /// Writes the float32 accumulators of one block of filters. Gives whether it succeeded.
  static bool run(const Primitive& primitive, const void* image, int64_t block, float* accumulators,
                  void* scratch);

 private:
  const std::vector<Tensor>& weights_as(void* layout) const;

  Tensor weights_;
  format::Window down_, across_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<int64_t, int64_t>, std::shared_ptr<const Primitive>> primitives_;
  mutable std::deque<std::pair<TacticLibrary::Object, std::vector<Tensor>>> packed_;
};

}  // namespace castiron::cpu
