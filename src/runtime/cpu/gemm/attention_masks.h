#pragma once

#include <optional>

#include "base/key_span.h"
#include "runtime/cpu/loops/interpreter.h"
#include "runtime/cpu/sizes.h"

namespace castiron::cpu {

/// The bias and the key spans of an attention.
class AttentionMasks {
 public:
  AttentionMasks(const format::Attention& attention, const Signature& signature);

  /// Whether the bias is an array in memory, whose rows are contiguous.
  bool has_stored_rows(const AttentionSizes<int64_t>& sizes) const {
    return is_stored_ && sizes.bias.strides[3] == 1;
  }
  bool has_spans() const { return spans_.has_value(); }

  /// For one Reader.
  size_t scratch_bytes(int64_t keys) const;

  struct Query {
    int64_t batch, head, row;
  };

  /// Belongs to one thread.
  class Reader {
   public:
    Reader(const AttentionMasks& masks, const Call& call, Scratch& scratch);
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader() = default;

    /// Without spans, it has all keys.
    KeySpan span_of(const Query& query) const;
    /// The query's row of the bias, which holds at least the keys from `first` to `end`, until the next call.
    /// Null if there is no bias.
    const float* bias_of(const Query& query, int64_t first, int64_t end);

   private:
    const AttentionMasks& masks_;
    const AttentionSizes<int64_t> sizes_;
    float* row_;
    Call call_;
    Failure failure_;
    std::optional<Interpreter> interpreter_;
    /// What `row_` was computed for: a query, with 0 on the axes that the bias does not read, and its keys.
    std::array<int64_t, 5> computed_{};
  };

 private:
  bool is_stored_;
  size_t buffer_count_;
  std::optional<TileProgram> program_;
  /// Whether the program reads the position on the axes of a Query.
  std::array<bool, 3> reads_axis_{};
  std::optional<format::Rows> spans_;
  int span_head_stride_ = 0;
};

}  // namespace castiron::cpu
