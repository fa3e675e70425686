/* redisbloom.h: what BF.* and CF.*, the commands of the RedisBloom module, have in common. */
#pragma once

#include "server/commands/settings.h"

struct settings redisbloom_defaults(enum filter_kind kind);

struct target redisbloom_target(const struct settings *settings); /* borrows `settings` */

/* Creates the filter unless `parsed` is a failure, and replies. */
void redisbloom_reserve(struct call *call, enum status parsed, const struct settings *settings);

struct info_field {
    const char *name;
    uint64_t value;
    bool is_null;
    const char *selector; /* BF.INFO's */
};

/* As a map, or else the values alone as an array. */
void redisbloom_reply_fields(struct call *call, const struct info_field *fields, size_t n_fields,
                             bool as_map);

/* A command's `run_pooled`. The answers say which items were new. */
size_t redisbloom_add_pooled(struct call *call, enum filter_kind kind, enum add_mode mode,
                             uint8_t *answers);

void redisbloom_run_exists(struct call *call); /* MEXISTS too; answers truly for either kind */
