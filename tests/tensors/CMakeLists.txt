# The Python extension on the stand-in, as a package for python/tests/test_python_tensors.py.
if(NOT TARGET filterd_python)
  return()
endif()

find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
add_library(standin_python MODULE stream.c ${PROJECT_SOURCE_DIR}/python/native/core.c)
target_link_libraries(standin_python PRIVATE filterd_standin filterd_library Python::Module)
target_include_directories(standin_python SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_compile_definitions(standin_python PRIVATE HAS_CUDA=1)
set_target_properties(standin_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY filterd_native)
configure_file(${PROJECT_SOURCE_DIR}/python/native/filterd_native/__init__.py
               filterd_native/__init__.py COPYONLY)
