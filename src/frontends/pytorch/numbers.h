// Python's arithmetic on sizes, as nodes and guards use it.
#pragma once

#include <span>
#include <string_view>

#include "frontends/pytorch/item.h"

namespace castiron::pytorch {

/// Such as "operator.add", "math.ceil" and "torch.sym_max".
std::span<const std::string_view> number_functions();

/// Integers stay formulas.
Item apply_number_function(Builder& builder, std::string_view name, std::span<const Item> operands);

}  // namespace castiron::pytorch
