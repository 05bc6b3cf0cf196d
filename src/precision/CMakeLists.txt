castiron_layer(precision USES castiron_passes castiron_fusion castiron_runtime)
# GCC 12 crashes on a precompiled header from another level of optimisation.
set_source_files_properties(error_feedback.cpp histogram.cpp weight_rounding.cpp weights.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>
                                                                 SKIP_PRECOMPILE_HEADERS ON)
