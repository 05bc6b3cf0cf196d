// Finds the recipes of the weights that kernels pack, with no help from the kernels. Packing only converts
// and rearranges, so packing each element's number shows where that element goes.
#pragma once

#include "compiler/assembly/assemble.h"

namespace castiron {

using KernelBuilder = std::function<std::vector<ChosenKernel>(const Region&)>;

/// `build(region)`, in which each constant that comes from refittable weights is a Weight with its recipe. If
/// that recipe does not give the very bytes that were packed, the weights are fixed instead.
std::vector<ChosenKernel> build_with_recipes(const Region& region, const KernelBuilder& build);

}  // namespace castiron
