# The extension module, laid out in the build folder as the package that the tests import.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h)
if(NOT Python_FOUND OR NOT DLPACK_INCLUDE_DIR)
  if(FILTERD_WHEEL)
    message(FATAL_ERROR "The wheel needs the headers of DLPack, and of Python 3.11 or later")
  endif()
  return()
endif()

add_library(filterd_python MODULE core.c)
target_link_libraries(filterd_python PRIVATE libfilterd Python::Module)
target_include_directories(filterd_python SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_compile_definitions(filterd_python PRIVATE HAS_CUDA=$<TARGET_EXISTS:filterd_kernels>)
set_target_properties(filterd_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY filterd_native INSTALL_RPATH $ORIGIN)
configure_file(filterd_native/__init__.py filterd_native/__init__.py COPYONLY)

# A wheel holds no links, so the library goes in under the name that the module asks for.
set(in_wheel DESTINATION filterd_native COMPONENT wheel EXCLUDE_FROM_ALL)
install(TARGETS filterd filterd_python ${in_wheel})
install(PROGRAMS $<TARGET_FILE:libfilterd> ${in_wheel} RENAME $<TARGET_SONAME_FILE_NAME:libfilterd>)
