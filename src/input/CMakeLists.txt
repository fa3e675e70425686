filterd_module(input filterd_filter PkgConfig::ARCHIVE PkgConfig::ISAL PkgConfig::ZSTD
               simdjson::simdjson)
target_sources(filterd_input PRIVATE json_field.cpp)
set_target_properties(filterd_input PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
set_source_files_properties(json_field.cpp PROPERTIES COMPILE_OPTIONS "-Wall;-Wextra")
