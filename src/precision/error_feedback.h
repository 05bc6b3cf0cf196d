#pragma once

#include <optional>
#include <vector>

#include "castiron/tensor.h"

namespace castiron {

/// How to round a column of weights so that its products with typical inputs change the least. This is GPTQ
/// (Frantar et al., 2022) in the form of LDLQ (Chee et al., 2023).
///
/// If X holds those inputs, errors e in the weights cost eᵀ (XᵀX) e. With XᵀX = U D Uᵀ, where U is unit upper
/// triangular, that is the sum over k of D[k] (e[k] + Σ U[j][k] e[j])², for j < k. So weight k is moved by
/// that sum of the earlier errors before it is rounded.
struct ErrorFeedback {
  /// [K, K]. Row k has U[j][k] for j < k.
  Tensor factors;
  /// D
  std::vector<float> costs;
};

/// `moments` is XᵀX in float32, whose memory it takes. None if the inputs were all zeros, or not finite.
std::optional<ErrorFeedback> find_error_feedback(Tensor moments);

}  // namespace castiron
