# Adds Arm's own micro-kernels to castiron_cpu_kernels. The paths start from the folder above.

target_sources(castiron_cpu_kernels PRIVATE arm/int8_neon.cpp arm/int8_dotprod.cpp arm/int8_i8mm.cpp)

# GCC's first scheduling pass moves loads so far ahead that the FP32 and INT8 micro-kernels spill their accumulators.
set_property(SOURCE gemm/micro_kernels.cpp arm/int8_neon.cpp arm/int8_dotprod.cpp arm/int8_i8mm.cpp
             APPEND PROPERTY COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
# Without this, GCC copies accumulators from register to register in the innermost loop.
set_property(SOURCE arm/int8_neon.cpp arm/int8_dotprod.cpp
             APPEND PROPERTY COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-tree-coalesce-vars>)

# Their code runs only if the processor reports the extension. A precompiled header suits just one -march.
foreach(extension dotprod i8mm)
  set_property(SOURCE arm/int8_${extension}.cpp APPEND PROPERTY COMPILE_OPTIONS -march=armv8.2-a+${extension})
  set_property(SOURCE arm/int8_${extension}.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endforeach()
