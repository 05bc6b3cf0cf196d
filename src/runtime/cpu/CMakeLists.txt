find_package(hwy REQUIRED)
castiron_layer(cpu_kernels HOT FOLDERS gemm loops USES castiron_base hwy::hwy)
castiron_schema(castiron_cpu_kernels cpu_kernels)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  include(arm/kernels.cmake)
endif()
