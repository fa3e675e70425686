# The library filterd_kernels, which brings static cudart with it, if there is a CUDA compiler.
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No CUDA compiler: filterd will run on the CPU only")
  return()
endif()

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE banner)
if(banner MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 LESS 12)
  message(WARNING "CUDA ${CMAKE_MATCH_1} is older than 12: filterd will run on the CPU only")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Machine code serves a whole generation, and the driver compiles sm_90's PTX for any later card.
  set(architectures 75-real 80-real 90)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
  foreach(newer 100 120)
    if(known MATCHES "sm_${newer}\n")
      list(APPEND architectures ${newer}-real)
    endif()
  endforeach()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "CUDA architectures")
endif()
enable_language(CUDA)

find_library(CUDART_LIBRARY cudart_static REQUIRED
             HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}/lib)
add_library(filterd_cubins STATIC arithmetic.cu bases.cu lines.cu lookup.cu)
set_target_properties(filterd_cubins PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden)
target_compile_options(filterd_cubins PRIVATE -Xcompiler=-fno-exceptions,-fno-threadsafe-statics)
if(FILTERD_WERROR)
  target_compile_options(filterd_cubins PRIVATE --Werror=all-warnings)
endif()

# Naming the archive as a file lets programs link as plain C, with no C++ library.
add_library(filterd_kernels INTERFACE)
add_dependencies(filterd_kernels filterd_cubins)
target_include_directories(filterd_kernels SYSTEM
                           INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(filterd_kernels INTERFACE $<TARGET_FILE:filterd_cubins> ${CUDART_LIBRARY}
                      ${CMAKE_DL_LIBS} rt)
