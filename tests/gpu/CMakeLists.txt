# The tests in tests/unit/gpu that need no stand-in, on a real card. They skip without one.
set(folder ${PROJECT_SOURCE_DIR}/tests/unit/gpu)
foreach(name lookups placement races selftest)
  add_executable(test_card_${name} ${folder}/test_${name}.c ${folder}/rig.c)
  target_compile_definitions(test_card_${name} PRIVATE
                             RIG_MANAGED=$<BOOL:${FILTERD_TEST_MANAGED}>)
  target_link_libraries(test_card_${name} PRIVATE filterd_gpu PkgConfig::CMOCKA)
  if(NOT FILTERD_TEST_MANAGED)
    target_sources(test_card_${name} PRIVATE no_managed.c)
    target_link_options(test_card_${name} PRIVATE LINKER:--wrap=cudaMallocManaged)
  endif()
  add_test(NAME card_${name} COMMAND test_card_${name})
  set_tests_properties(card_${name} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 300
                       RESOURCE_LOCK card)
endforeach()
