if(FILTERD_CUDA)
  add_subdirectory(${PROJECT_SOURCE_DIR}/kernels ${PROJECT_BINARY_DIR}/kernels)
endif()

if(TARGET filterd_kernels)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
  list(FILTER sources EXCLUDE REGEX "/no_cuda.c$")
  add_library(filterd_gpu STATIC ${sources})
  target_link_libraries(filterd_gpu PRIVATE filterd_kernels)
else()
  add_library(filterd_gpu STATIC no_cuda.c copy/plan.c selftest/selftest.c selftest/arithmetic.c
                                 selftest/filters.c selftest/run.c)
endif()
target_link_libraries(filterd_gpu PUBLIC filterd_filter)
