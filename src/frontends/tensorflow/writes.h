#pragma once

#include <functional>

#include "frontends/tensorflow/body.h"
#include "ir/builder.h"

namespace castiron::tensorflow {

struct Item;

/// Finds the variables that each call sets to the same constant again, such as a kernel that is standardized
/// in place, and adds them to Model::settled(). What is read after such a write is the same in every call.
/// `add_given` makes the body's given values.
void find_settled_variables(Model& model, const Body& body,
                            const std::function<std::vector<Item>(Builder&)>& add_given);

}  // namespace castiron::tensorflow
