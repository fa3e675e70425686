# A program that names filterd_standin among its own libraries gets these objects in place of
# filterd_gpu's, and with them a card that the CPU plays.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c ${PROJECT_SOURCE_DIR}/src/gpu/*.c)
list(FILTER sources EXCLUDE REGEX "/no_cuda.c$")
add_library(filterd_standin OBJECT ${sources})
target_include_directories(filterd_standin PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(filterd_standin PUBLIC filterd_filter)

add_executable(filterd-standin ${PROJECT_SOURCE_DIR}/src/cli/main.c)
target_link_libraries(filterd-standin PRIVATE filterd_standin filterd_cli)
