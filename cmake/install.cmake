# libfilterd, the generated manuals, `cmake --install` and the .deb.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# The public functions lie in these modules. Their objects are named, since a linker takes from an
# archive only what is already wanted.
add_library(libfilterd SHARED $<TARGET_OBJECTS:filterd_base> $<TARGET_OBJECTS:filterd_library>
                              $<TARGET_OBJECTS:filterd_client>)
target_link_libraries(libfilterd PRIVATE filterd_library filterd_client)
target_include_directories(libfilterd INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Our other symbols are hidden as they are compiled; --exclude-libs hides the CUDA runtime's.
target_link_options(libfilterd PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
# Until 1.0, a minor release may change the interface.
set_target_properties(libfilterd PROPERTIES
                      OUTPUT_NAME filterd EXPORT_NAME filterd LINKER_LANGUAGE C
                      VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

foreach(kind manual completion config)
  add_custom_command(OUTPUT ${generated}/${kind}
                     COMMAND filterd-generate ${kind} > ${generated}/${kind}
                     DEPENDS filterd-generate)
  list(APPEND manuals ${generated}/${kind})
endforeach()
add_custom_target(manuals ALL DEPENDS ${manuals})

# The .pc file finds its prefix from its own place, so that an installed tree can be moved.
file(RELATIVE_PATH includedir_from_libdir ${CMAKE_INSTALL_FULL_LIBDIR}
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/install-filterd.pc.in ${generated}/filterd.pc @ONLY)
write_basic_package_version_file(${generated}/filterd-config-version.cmake
                                 COMPATIBILITY SameMinorVersion)

install(TARGETS filterd)
install(TARGETS libfilterd EXPORT filterd)
install(DIRECTORY include/filterd TYPE INCLUDE)
install(EXPORT filterd NAMESPACE filterd:: FILE filterd-config.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/filterd)
install(FILES ${generated}/filterd-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/filterd)
install(FILES ${generated}/filterd.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${generated}/manual DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 RENAME filterd.1)
install(FILES ${generated}/completion
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME filterd)
install(FILES deploy/filterd.sysusers DESTINATION lib/sysusers.d RENAME filterd.conf)
install(FILES deploy/alerts.yml DESTINATION ${CMAKE_INSTALL_DATADIR}/filterd)
install(FILES README.md CHANGELOG.md TYPE DOC OPTIONAL)
install(FILES proto/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR}/proto)
install(DIRECTORY docs examples TYPE DOC)
configure_file(cmake/install-service.cmake.in ${generated}/install-service.cmake @ONLY)
install(SCRIPT ${generated}/install-service.cmake)

set(CPACK_GENERATOR DEB)
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The filterd project")
set(CPACK_PACKAGE_DESCRIPTION
    "Holds large Bloom and cuckoo filters and answers batches of lookups over the
Redis protocol, from an NVIDIA GPU where there is one. Includes the daemon,
its command-line tools, and the C library with its headers.")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS adduser)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS nvidia-modprobe)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA deploy/debian/*)
include(CPack)
