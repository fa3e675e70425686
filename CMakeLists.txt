cmake_minimum_required(VERSION 3.22)
project(filterd VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Bloom and cuckoo filter server that answers from a GPU")

option(FILTERD_CUDA "Use CUDA if nvcc is found" ON)
option(FILTERD_TESTS "Build the tests if cmocka is found" ON)
option(FILTERD_TEST_MANAGED "Let tests allocate managed memory on a real card" OFF)
option(FILTERD_WHEEL "Insist on the Python extension, which is otherwise built if it can be" OFF)
option(FILTERD_WERROR "Treat warnings as errors" OFF)
set(FILTERD_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
include(cmake/modules.cmake)

add_subdirectory(src/base)
add_subdirectory(proto)
add_subdirectory(src/filter)
add_subdirectory(src/store)
add_subdirectory(src/gpu)
add_subdirectory(src/engine)
add_subdirectory(src/library)
add_subdirectory(src/replication)
add_subdirectory(src/server)
add_subdirectory(src/client)
add_subdirectory(src/input)
add_subdirectory(src/cli)

include(cmake/install.cmake)
# Python cannot load a sanitizer's code unless its runtime is preloaded.
if(FILTERD_WHEEL OR NOT FILTERD_SANITIZE)
  add_subdirectory(python/native)
endif()

if(FILTERD_TESTS AND CMOCKA_FOUND)
  enable_testing()
  add_subdirectory(tests)
endif()
