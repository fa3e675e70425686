# The kernels' own source, built for the host and run on an emulator. tests/gpu runs the same tests
# on a card.
if(FILTERD_SANITIZE MATCHES "thread|fuzzer")
  return() # the emulator has one thread, and is not fuzzed
endif()
enable_language(CXX)

set(standin_folder ${PROJECT_SOURCE_DIR}/tests/standin)
set(small_grid KERNEL_MAX_BLOCKS=3)

# Shared, so that test_plants.py can put a faulty kernel in the place of a sound one.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/*.cu *.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(emulated_kernels SHARED ${kernels} emulator.c runtime.c)
set_target_properties(emulated_kernels PROPERTIES C_VISIBILITY_PRESET default)
target_include_directories(emulated_kernels PUBLIC ${standin_folder})
target_compile_definitions(emulated_kernels PUBLIC ${small_grid})

set(flags -std=c++17 -include ${CMAKE_CURRENT_SOURCE_DIR}/language.cuh -fno-strict-aliasing -Wall
          -Wextra -Wno-unknown-pragmas $<$<BOOL:${FILTERD_WERROR}>:-Werror>)
if(FILTERD_SANITIZE)
  list(APPEND flags -fsanitize=${FILTERD_SANITIZE} -fno-sanitize-recover=all
              $<$<CXX_COMPILER_ID:GNU>:-fsanitize-sections=block_shared>)
endif()
target_compile_options(emulated_kernels PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")

function(kernel_test name source library)
  add_executable(test_${name} ${source} card_memory.c)
  target_link_libraries(test_${name} PRIVATE ${library} filterd_filter PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES LABELS unit TIMEOUT 300)
endfunction()

kernel_test(kernels_primitives test_primitives.c emulated_kernels)
kernel_test(kernels_emulated test_kernels.c emulated_kernels)
kernel_test(kernels_standin test_kernels.c filterd_standin)
target_compile_definitions(test_kernels_standin PRIVATE ${small_grid})
