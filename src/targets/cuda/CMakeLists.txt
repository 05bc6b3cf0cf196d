castiron_layer(cuda_target FOLDERS attention codegen gemm loops USES castiron_fusion castiron_runtime)
target_link_libraries(castiron_cuda_target PUBLIC castiron_cuda_headers)
set_source_files_properties(codegen/nvrtc_library.cpp PROPERTIES COMPILE_DEFINITIONS
                            CASTIRON_NVRTC_DIRS="${CASTIRON_NVRTC_DIRS}")

# The kernel headers travel inside the compiler, as a list of {name, text}.
file(GLOB kernel_headers CONFIGURE_DEPENDS kernels/*.cuh)
set(embedded ${PROJECT_BINARY_DIR}/generated/kernel_headers.inc)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/kernels -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${kernel_headers} embed.cmake)
target_sources(castiron_cuda_target PRIVATE ${embedded})
