castiron_layer(precision USES castiron_passes castiron_fusion castiron_runtime)
set_source_files_properties(histogram.cpp weights.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
