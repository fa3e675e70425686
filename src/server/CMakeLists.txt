filterd_module(server filterd_replication filterd_proto PkgConfig::UV PkgConfig::MICROHTTPD OpenSSL::SSL)
