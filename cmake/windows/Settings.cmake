# How a build for Windows differs. It makes only the runtime, with cmake/x86_64-w64-mingw32.cmake.

set(CASTIRON_RUNTIME_ONLY ON)
add_compile_definitions(_WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN NOMINMAX=1)
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections)

# The runtime's dependencies are portable headers, so the host's will do. They are linked into a folder of their own,
# since the host's C library lies beside them.
set(castiron_host_headers ${PROJECT_BINARY_DIR}/host-headers)
file(MAKE_DIRECTORY ${castiron_host_headers})
foreach(name flatbuffers fmt hwy xxhash.h)
  find_file(CASTIRON_HOST_${name} ${name} PATHS /usr/local/include /usr/include NO_DEFAULT_PATH REQUIRED)
  file(CREATE_LINK ${CASTIRON_HOST_${name}} ${castiron_host_headers}/${name} SYMBOLIC)
endforeach()
list(PREPEND CMAKE_INCLUDE_PATH ${castiron_host_headers})
# Findfmt.cmake and Findhwy.cmake are here.
list(PREPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
