// trtexec's reports, line for line where scripts read them.
#pragma once

#include "cli/exec/trtexec_flags.h"
#include "tools/bench/profile.h"

namespace castiron::cli {

/// Prints each line behind the time and "[I]" or "[W]". Warnings go to stderr.
void log(std::string_view text);
void warn(std::string_view text);

/// Each prints or exports what the request asks for.
void report_times(const TrtexecRequest& request, const LoadResult& load);
void report_outputs(const TrtexecRequest& request, const std::vector<TensorInfo>& ports,
                    const NamedTensors& outputs);
void report_profile(const TrtexecRequest& request, const Profile& profile);
void report_layers(const TrtexecRequest& request, const VariantSummary& variant);

}  // namespace castiron::cli
