# The toolchain for building the Windows runtime on Linux. `scripts/setup build windows` installs what it names.
#
#   cmake -S . -B build/windows -G Ninja --toolchain cmake/x86_64-w64-mingw32.cmake
#
# The compiler is Clang, because MinGW's GCC does not align the stack for AVX's vectors. The C and C++ libraries are
# MinGW's.

set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(triple x86_64-w64-mingw32)
set(CMAKE_C_COMPILER clang-19)
set(CMAKE_CXX_COMPILER clang++-19)
set(CMAKE_C_COMPILER_TARGET ${triple})
set(CMAKE_CXX_COMPILER_TARGET ${triple})
set(CMAKE_RC_COMPILER ${triple}-windres)
set(CMAKE_AR ${triple}-ar)
set(CMAKE_RANLIB ${triple}-ranlib)
set(CMAKE_STRIP ${triple}-strip)

# MinGW has two C++ libraries, and Clang would take either. Only the one for POSIX threads has std::thread.
execute_process(COMMAND ${triple}-g++-posix -print-libgcc-file-name OUTPUT_VARIABLE libgcc
                COMMAND_ERROR_IS_FATAL ANY)
get_filename_component(gcc_folder ${libgcc} DIRECTORY)
set(CMAKE_CXX_FLAGS_INIT "-stdlib++-isystem ${gcc_folder}/include/c++ -stdlib++-isystem ${gcc_folder}/include/c++/${triple}")

# With -static, what is built needs no DLL but Windows' own.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld-19 -L${gcc_folder} -static -pthread")
endforeach()
