# The toolchain for building Arm Linux programs on another machine. `scripts/setup build arm` installs what it names.
#
#   cmake -S . -B build/arm -G Ninja --toolchain cmake/aarch64-linux-gnu.cmake

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)

# -DCMAKE_SYSROOT=FOLDER takes the libraries from elsewhere, such as a copy of a device's file system.
if(NOT CMAKE_SYSROOT)
  get_filename_component(CMAKE_SYSROOT ../.cache/arm-sysroot ABSOLUTE BASE_DIR ${CMAKE_CURRENT_LIST_DIR})
endif()
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L ${CMAKE_SYSROOT})

# The code generators, flatc and protoc, are the host's.
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
