#pragma once

#include "frontends/import.h"
#include "runtime/plugins.h"

namespace castiron {

/// Lets importers add the operators of plugins, with the types that their infer functions give.
CustomOperators offer_to_importers(const PluginOperators& operators);

}  // namespace castiron
