/* packed.h: an FD.MEXISTS, FD.MADD or FD.MDEL, before it is sent. It borrows all that it names. */
#pragma once

#include "client/channel.h"

struct packed {
    enum filterd_operation operation;
    const char *filter;
    const char *key_format; /* may be NULL */
    struct filterd_keys keys;
    bool are_records;           /* the keys are, for the server to cut */
    struct bytes group_offsets; /* may be empty */
    /* For an add of records or groups. Either may be NULL. */
    const double *max_seen;
    const uint64_t *receipts;
};

enum status packed_check(const struct packed *request);

/* The keys from `first` on that fit in `room_bytes`, and at least one if any is left. Not for
 * groups. */
struct packed packed_part(const struct packed *whole, size_t first, size_t room_bytes);

void packed_queue(const struct packed *request, struct channel *channel);
