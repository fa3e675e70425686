/* target.h: the filter that a load is aimed at. */
#pragma once

#include "engine/engine.h"

enum { TARGET_MAX_PORTS = 64 };

struct target {
    char name[48];
    uint16_t ports[TARGET_MAX_PORTS]; /* on loopback; each server holds the same keys */
    size_t n_ports;
    const char *tls_ca_file; /* NULL for plain TCP */
    bool takes_key_format;   /* in packed requests, which another server may not know */
    struct engine *engine;   /* both NULL if the filter is in another process */
    struct entry *entry;
};
