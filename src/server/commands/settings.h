/* settings.h: the one parser of the options that describe a new filter, for FD.*, BF.* and CF.*. */
#pragma once

#include "server/commands/call.h"

/* FD.RESERVE's capacity may be written as 1e9, and its rate is never tightened. */
enum setting {
    SETTING_FD_CAPACITY = 1 << 0,
    SETTING_FD_ERROR = 1 << 1,
    SETTING_KEYS = 1 << 2,
    SETTING_WINDOW = 1 << 3,
    SETTING_NORENEW = 1 << 4,
    SETTING_NONSCALING = 1 << 5,
    SETTING_CAPACITY = 1 << 6,
    SETTING_ERROR = 1 << 7,
    SETTING_EXPANSION = 1 << 8,
    SETTING_BUCKETSIZE = 1 << 9,
    SETTING_MAXITERATIONS = 1 << 10,
    SETTING_NOCREATE = 1 << 11,
    SETTING_ITEMS = 1 << 12, /* must then be there, with at least one item */
};

/* Start with the defaults in `spec`, and the rest zero. */
struct settings {
    struct filter_spec spec;
    unsigned given;    /* of enum setting */
    size_t first_item; /* 0 without ITEMS */
};

enum status settings_take(struct settings *settings, enum setting setting, struct bytes value);

/* The arguments from `first` on, which may be those in `allowed`. */
enum status settings_parse(struct settings *settings, const struct call *call, size_t first,
                           unsigned allowed);
