#pragma once

#include <optional>
#include <vector>

#include "runtime/cpu/loops/interpreter.h"
#include "runtime/cpu/products/micro_kernels.h"

namespace castiron::cpu {

/// The first element of a piece of a product's result.
struct Place {
  int64_t batch = 0;
  int64_t row = 0;
  int64_t column = 0;
};

/// What happens to the sums of a product. A micro-kernel does the start of it, which often is all.
class Epilogue {
 public:
  Epilogue(const format::Epilogue& epilogue, const Signature& signature);

  /// For one Writer.
  size_t scratch_bytes() const;

  /// Takes one thread's results. It gathers bands into tiles for the part that must be interpreted.
  class Writer {
   public:
    Writer(const Epilogue& epilogue, const Call& call, Scratch& scratch, Failure& failure);
    Writer(const Writer&) = delete;
    Writer& operator=(const Writer&) = delete;
    ~Writer() { flush(); }

    /// How to finish the sums of a piece, of at most kTileCapacity elements. The caller does so at once.
    const Finish& next(const Place& place, Extent extent);

   private:
    // A format::Rows with the values of this call.
    struct Located {
      float* data = nullptr;
      int64_t batch_stride = 0;
      int64_t row_stride = 0;

      Located() = default;
      Located(const format::Rows& rows, const Call& call);
      float* at(const Place& place) const {
        return data + place.batch * batch_stride + place.row * row_stride + place.column;
      }
    };

    void gather(const Place& place, Extent extent);
    void flush();

    const Epilogue& epilogue_;
    std::array<Located, 2> addends_;
    Located result_;
    Finish finish_;
    std::optional<Interpreter> interpreter_;
    float* gathered_ = nullptr;
    // What has yet to go through the activation or the interpreter.
    Place place_;
    Extent extent_{0, 0};
  };

 private:
  std::vector<format::Rows> addends_;
  float low_, high_;
  format::Rows result_;
  TileMap activation_ = nullptr;
  std::optional<TileProgram> rest_;
};

}  // namespace castiron::cpu
