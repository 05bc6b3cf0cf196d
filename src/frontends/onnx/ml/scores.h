// What the classifiers and regressors of ai.onnx.ml share. Scores are [rows, classes or targets].
#pragma once

#include "frontends/onnx/call.h"

namespace castiron::onnx {

/// The first input as [rows, features]: float64 if it is that, and else float32.
Val read_rows(const Call& call);

/// In the order of TreeEnsemble's numbers.
enum class PostTransform : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

PostTransform read_post_transform(const Call& call);
Val transformed(Val scores, PostTransform transform);

/// The labels of a classifier.
class Classes {
 public:
  /// `integers` is the attribute that lists them, unless they are strings.
  Classes(const Call& call, std::string_view integers);

  int64_t count() const { return count_; }
  /// The labels at these positions. Strings give an item that cannot be read.
  Item at(Val positions) const;
  /// The label with the highest score in each row.
  Item best(Val scores) const;

 private:
  Val labels_;
  int64_t count_ = 0;
};

}  // namespace castiron::onnx
