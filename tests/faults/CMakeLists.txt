# Libraries that the black-box tests put under the real program with LD_PRELOAD.
foreach(name fail_allocation fail_file power_cut small_disk)
  add_library(${name} MODULE ${name}.c)
  set_target_properties(${name} PROPERTIES C_VISIBILITY_PRESET default
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_compile_options(${name} PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE)
  target_link_options(${name} PRIVATE -fno-sanitize=all)
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
