find_package(hwy REQUIRED)
castiron_layer(cpu_kernels HOT FOLDERS gemm loops USES castiron_base hwy::hwy)
castiron_schema(castiron_cpu_kernels cpu_kernels)
