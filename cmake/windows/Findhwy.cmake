# Highway for Windows: the host's headers, and Castiron's own detection of the processor.

add_library(castiron_highway STATIC ${PROJECT_SOURCE_DIR}/src/runtime/cpu/windows/highway_dispatch.cpp)
target_include_directories(castiron_highway SYSTEM PUBLIC ${castiron_host_headers})
target_link_libraries(castiron_highway PRIVATE castiron_options)
add_library(hwy::hwy ALIAS castiron_highway)
set(hwy_FOUND TRUE)
