# A library that the black-box tests put under the real program with LD_PRELOAD.
add_library(fake_clock MODULE fake_clock.c)
set_target_properties(fake_clock PROPERTIES C_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_compile_options(fake_clock PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE)
target_link_options(fake_clock PRIVATE -fno-sanitize=all)
target_link_libraries(fake_clock PRIVATE ${CMAKE_DL_LIBS})
