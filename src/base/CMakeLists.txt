find_path(CASTIRON_XXHASH_INCLUDE xxhash.h REQUIRED)
castiron_layer(base HOT FOLDERS options USES Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(castiron_base SYSTEM PRIVATE ${CASTIRON_XXHASH_INCLUDE})
castiron_tests(base USES castiron_base)
