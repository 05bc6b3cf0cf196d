# fmt for Windows, from the host's headers. In its header-only mode every file would compile all of fmt, so one file
# does that for the others, and holds the functions that they call.

set(source ${PROJECT_BINARY_DIR}/generated/fmt_library.cpp)
file(CONFIGURE OUTPUT ${source} CONTENT [[
#define FMT_HEADER_ONLY
#include <fmt/format.h>
std::string (*fmt_vformat)(fmt::string_view, fmt::format_args) = fmt::vformat;
]])
add_library(castiron_fmt STATIC ${source})
target_include_directories(castiron_fmt SYSTEM PUBLIC ${castiron_host_headers})
add_library(fmt::fmt ALIAS castiron_fmt)
set(fmt_FOUND TRUE)
