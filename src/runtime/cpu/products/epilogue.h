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
    Finish next(const Place& place, Extent extent);

   private:
    float* locate(const format::Rows& rows, const Place& place) const;
    void flush();

    const Epilogue& epilogue_;
    const Call& call_;
    std::optional<Interpreter> interpreter_;
    float* gathered_ = nullptr;
    Place place_;
    Extent extent_{0, 0};
  };

 private:
  std::vector<format::Rows> addends_;
  float low_, high_;
  format::Rows result_;
  std::optional<TileProgram> rest_;
};

}  // namespace castiron::cpu
