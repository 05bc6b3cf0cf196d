// The reference for the primitives that compute.
#pragma once

#include <span>
#include <vector>

#include "ir/evaluate.h"

namespace castiron {

Tensor evaluate_reduce(const op::Reduce& op, const Tensor& x, const std::vector<int64_t>& shape);
Tensor evaluate_scan(const op::Scan& op, const Tensor& x);
std::vector<Tensor> evaluate_top_k(const op::TopK& op, const Tensor& x, const std::vector<int64_t>& shape);
Tensor evaluate_matmul(const Tensor& a, const Tensor& b, const std::vector<int64_t>& shape);
Tensor evaluate_conv(const op::Conv& op, const Tensor& x, const Tensor& w, const std::vector<int64_t>& shape,
                     const SymbolValues& symbols);
Tensor evaluate_nms(std::span<const Tensor> operands);

}  // namespace castiron
