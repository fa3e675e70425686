filterd_module(input filterd_filter PkgConfig::ARCHIVE PkgConfig::ISAL PkgConfig::ZSTD
               PkgConfig::YAJL ${CSV_LIBRARY})
