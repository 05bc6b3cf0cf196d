#pragma once

#include "frontends/onnx/schedule.h"

namespace castiron::onnx {

/// The inputs of the main graph that have an initializer, unless the format is so old that all had to be
/// listed.
Names inputs_with_defaults(const pb::Model& model);

/// Whether a run may feed those. Some exporters instead list every weight as an
/// input. A plan could neither fold nor pack those, so in such a model all stay constants.
bool has_overridable_inputs(const pb::Model& model);

}  // namespace castiron::onnx
