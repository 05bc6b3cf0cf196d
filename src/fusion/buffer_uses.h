// Visits each place where a schedule names a buffer.
#pragma once

#include "fusion/schedule.h"

namespace castiron {

using BufferVisitor = std::function<void(int& buffer, int device)>;

/// These two enter nested blocks.
void for_each_buffer(Step& step, const BufferVisitor& visit);
void for_each_buffer(Block& block, const BufferVisitor& visit);

/// The block's outputs and its condition.
void for_each_result(Block& block, const BufferVisitor& visit);

}  // namespace castiron
