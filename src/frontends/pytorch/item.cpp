#include "frontends/pytorch/item.h"

#include "base/error.h"
#include "ir/math.h"

namespace castiron::pytorch {

Item Item::truth(Dim value) {
  Item item(std::move(value));
  item.kind = Kind::kBool;
  return item;
}

Item Item::constant_real(double value) {
  Item item;
  item.kind = Kind::kReal;
  item.real = value;
  return item;
}

Item Item::computed_real(Val value) {
  Item item = constant_real(0);
  item.computed = cast(reshape(value, {}), DType::kF64);
  return item;
}

Val Item::tensor(Builder& builder) const {
  if (kind == Kind::kTensor) return variable->read();
  return tensor(builder, kind == Kind::kReal   ? DType::kF64
                         : kind == Kind::kBool ? DType::kBool
                                               : DType::kI64);
}

Val Item::tensor(Builder& builder, DType dtype) const {
  if (kind == Kind::kTensor) return cast(variable->read(), dtype);
  if (kind == Kind::kReal) return computed ? cast(computed, dtype) : builder.scalar(real, dtype);
  if (!is_number()) fail_invalid("a tensor or a number is missing");
  return builder.dim_value(integer, dtype);
}

Dim Item::dim() const {
  if (kind == Kind::kTensor) {
    const Val value = reshape(variable->read(), {});
    return value.builder().read_dims(value.dtype() == DType::kBool ? cast(value, DType::kI64) : value,
                                     {.name = "an integer from a tensor", .min = -kUnbounded})[0];
  }
  if (kind != Kind::kInteger && kind != Kind::kBool) fail_invalid("an integer is missing");
  return integer;
}

}  // namespace castiron::pytorch
