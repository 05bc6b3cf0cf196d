// Complex numbers, as tf.signal makes them. A complex item's tensor has one more axis in front, which holds
// the real and the imaginary part.
#pragma once

#include "frontends/lowerings/fourier.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {

/// An item of real numbers has no imaginary part.
Complex parts_of(const Item& item);
Item complex_item(const Complex& x);

/// Imports an operator that knows only real numbers, for a node that reads or gives complex ones. Nothing for
/// any other node.
std::optional<Items> import_on_complex(const Operator& known, const Call& call);

}  // namespace castiron::tensorflow
