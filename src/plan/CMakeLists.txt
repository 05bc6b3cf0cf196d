find_path(CASTIRON_FLATBUFFERS_INCLUDE flatbuffers/flatbuffers.h REQUIRED)
castiron_layer(plan PROFILE plain USES castiron_base)
castiron_schema(castiron_plan plan)
target_include_directories(castiron_plan SYSTEM PUBLIC ${CASTIRON_FLATBUFFERS_INCLUDE})
