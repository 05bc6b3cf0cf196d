# The libraries that other programs load. Each holds its own copy of the layers that it uses.

# castiron_host_library(NAME FILE_NAME USES library...)
# Makes castiron_NAME from the folder NAME, whose exports.map lists its entry points.
function(castiron_host_library name file_name)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/${name}/exports.map)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(castiron_${name} MODULE ${sources})
  target_link_libraries(castiron_${name} PRIVATE ${ARG_USES})
  target_compile_definitions(castiron_${name} PRIVATE CASTIRON_VERSION="${PROJECT_VERSION}")
  # Threads and their locals may outlive the host's use of the library, so it is never unloaded.
  target_link_options(castiron_${name} PRIVATE LINKER:--version-script=${exports},--gc-sections,-z,nodelete)
  set_target_properties(castiron_${name} PROPERTIES OUTPUT_NAME ${file_name} LINK_DEPENDS ${exports})
  castiron_profile(castiron_${name} plain)
  castiron_compile_together(castiron_${name} ${name} ${name}/*.cpp)
endfunction()

find_package(nlohmann_json REQUIRED)
castiron_host_library(triton triton_castiron USES castiron_runtime nlohmann_json::nlohmann_json)
set_target_properties(castiron_triton PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/backends/castiron)

if(CASTIRON_ONNXRUNTIME)
  castiron_host_library(onnxruntime castiron_onnxruntime USES castiron_compiler castiron_onnxruntime_headers)
  set_target_properties(castiron_onnxruntime PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()
