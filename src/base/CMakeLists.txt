find_path(CASTIRON_XXHASH_INCLUDE xxhash.h REQUIRED)
castiron_layer(base HOT FOLDERS options ${castiron_system} USES Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(castiron_base SYSTEM PRIVATE ${CASTIRON_XXHASH_INCLUDE})
if(WIN32)
  # Only the compiler uses these.
  set_source_files_properties(dim.cpp dim_atoms.cpp disk_cache.cpp text_file.cpp
                              PROPERTIES HEADER_FILE_ONLY ON)
endif()
castiron_tests(base USES castiron_base)
