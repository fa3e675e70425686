# The tests that need no stand-in, built for a real card as test_card_*. The script `run` runs them.
if(NOT TARGET filterd_kernels)
  return()
endif()

# Everything here links this, so nothing can allocate managed memory unless the option is on.
add_library(managed_guard INTERFACE)
target_compile_definitions(managed_guard INTERFACE RIG_MANAGED=$<BOOL:${FILTERD_TEST_MANAGED}>)
if(NOT FILTERD_TEST_MANAGED)
  add_library(no_managed OBJECT no_managed.c)
  target_link_libraries(managed_guard INTERFACE no_managed $<TARGET_OBJECTS:no_managed>)
  target_link_options(managed_guard INTERFACE LINKER:--wrap=cudaMallocManaged)
endif()

add_library(needs_card OBJECT needs_card.c)
target_link_libraries(needs_card PUBLIC filterd_kernels)
target_link_options(needs_card INTERFACE LINKER:--wrap=main)

set(CMAKE_EXPORT_COMPILE_COMMANDS OFF) # the sources below are linted where they are first built

# card_test(NAME LIBRARY SOURCE...), with sources named from tests/.
function(card_test name library)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/tests/)
  add_executable(test_card_${name} ${ARGN})
  target_link_libraries(test_card_${name} PRIVATE ${library} needs_card managed_guard
                                                  PkgConfig::CMOCKA)
  add_test(NAME card_${name} COMMAND test_card_${name})
  set_tests_properties(card_${name} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 300
                       RESOURCE_LOCK card)
endfunction()

foreach(name lookups placement races selftest)
  card_test(${name} filterd_gpu unit/gpu/test_${name}.c unit/gpu/rig.c)
endforeach()
foreach(name pinned races transfer writes)
  card_test(engine_${name} filterd_library unit/engine/test_${name}.c unit/engine/support.c)
endforeach()
card_test(kernels filterd_gpu kernels/test_kernels.c kernels/card_memory.c)

enable_language(CUDA)
add_library(card_primitives STATIC ${PROJECT_SOURCE_DIR}/tests/kernels/primitives.cu)
set_target_properties(card_primitives PROPERTIES CUDA_STANDARD 17)
card_test(primitives card_primitives kernels/test_primitives.c kernels/card_memory.c)

# filterd itself, for the black-box tests.
add_executable(test_card_filterd ${PROJECT_SOURCE_DIR}/src/cli/main.c)
target_link_libraries(test_card_filterd PRIVATE filterd_cli managed_guard)
