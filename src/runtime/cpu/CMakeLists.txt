find_package(hwy REQUIRED)
castiron_layer(cpu_kernels FOLDERS loops products USES castiron_base hwy::hwy)
castiron_schema(castiron_cpu_kernels cpu_kernels)
# GCC interleaves the independent chains of an unrolled loop only when asked to.
set_source_files_properties(loops/tile_functions.cpp products/scores.cpp PROPERTIES COMPILE_OPTIONS
                            "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
