/* redisbloom.h: what BF.* and CF.*, the commands of the RedisBloom module, have in common. */
#pragma once

#include "server/commands/call.h"

enum { REDISBLOOM_MAX_EXPANSION = 32768 };

/* The settings of a RESERVE or an INSERT, as its options leave them. */
struct redisbloom_request {
    struct filter_spec spec;
    bool nonscaling, asks_to_expand; /* either was given */
    bool no_create;
    size_t first_item; /* 0 without ITEMS */
};

enum redisbloom_options {
    OPTION_CAPACITY = 1 << 0,
    OPTION_ERROR = 1 << 1,
    OPTION_EXPANSION = 1 << 2,
    OPTION_NONSCALING = 1 << 3,
    OPTION_BUCKETSIZE = 1 << 4,
    OPTION_MAXITERATIONS = 1 << 5,
    OPTION_NOCREATE = 1 << 6,
    OPTION_ITEMS = 1 << 7, /* must then be there, with at least one item */
};

/* RedisBloom's defaults. */
struct redisbloom_request redisbloom_defaults(enum filter_kind kind);

enum status redisbloom_set(struct redisbloom_request *request, enum redisbloom_options option,
                           struct bytes value);
/* The arguments from `first` on, which may be those in `allowed`. */
enum status redisbloom_parse(const struct call *call, size_t first, unsigned allowed,
                             struct redisbloom_request *request);

struct target redisbloom_target(const struct redisbloom_request *request); /* borrows `request` */

/* Creates the filter unless `parsed` is a failure, and replies. */
void redisbloom_reserve(struct call *call, enum status parsed,
                        const struct redisbloom_request *request);

void redisbloom_reply_field(struct call *call, const char *name, uint64_t value);

/* Lookups, which answer truly for either kind. */
/* A command's `run_pooled`. The answers say which items were new. */
size_t redisbloom_add_pooled(struct call *call, enum filter_kind kind, enum add_mode mode,
                             uint8_t *answers);

void redisbloom_run_exists(struct call *call);
void redisbloom_run_mexists(struct call *call);
