filterd_module(input filterd_filter PkgConfig::ZSTD ZLIB::ZLIB ${CSV_LIBRARY})
