#pragma once

#include <span>

#include "fusion/schedule.h"

namespace castiron {

/// Bufferization. Where a step copies a whole buffer that nothing uses afterwards, the copy takes that buffer
/// over, and the step goes. So a Scatter updates its data in place, in a loop's body too, and a loop that
/// updates a value in place starts in the buffer of its initial value. Likewise a Concat onto a carried
/// value extends its buffer, and writes only what is new.
///
/// The block may overwrite the buffers from `first_own_buffer` on, and, if it is a loop's body, `carried`.
void update_in_place(Block& block, std::vector<Buffer>& buffers, int first_own_buffer,
                     std::span<const Dense> carried);

}  // namespace castiron
