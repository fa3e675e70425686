# libFuzzer targets; tests/fuzz/run builds and runs them. Other builds only compile them.
file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
add_library(fuzz_support OBJECT support.c)
target_link_libraries(fuzz_support PUBLIC filterd_engine filterd_proto)

add_executable(fuzz_seeds seeds.c ../unit/store/support.c ../unit/store/shelf.c)
target_link_libraries(fuzz_seeds PRIVATE fuzz_support PkgConfig::CMOCKA)

foreach(source ${targets})
  get_filename_component(name ${source} NAME_WE)
  if(FILTERD_SANITIZE MATCHES fuzzer)
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${source})
  endif()
  target_link_libraries(${name} PRIVATE fuzz_support)
endforeach()
target_link_libraries(fuzz_keys PRIVATE filterd_input)
