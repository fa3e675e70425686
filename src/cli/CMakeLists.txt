filterd_module(cli filterd_server filterd_library filterd_client filterd_input PkgConfig::JSON PkgConfig::INIH
               PkgConfig::SYSTEMD)

# The benchmark is a subcommand, and uses the others' options and reports.
file(GLOB bench CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/bench/*.c)
target_sources(filterd_cli PRIVATE ${bench})

# The library holds no main(), so that other programs can link it.
file(GLOB generator CONFIGURE_DEPENDS generate/*.c)
get_target_property(sources filterd_cli SOURCES)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.c ${generator})
set_target_properties(filterd_cli PROPERTIES SOURCES "${sources}")

add_executable(filterd main.c)
target_link_libraries(filterd PRIVATE filterd_cli)

add_executable(filterd-generate ${generator})
target_link_libraries(filterd-generate PRIVATE filterd_cli)
