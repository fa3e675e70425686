/* command.h: commands as rows of a table, and one call of one. */
#pragma once

#include "server/session.h"

/* A handler writes exactly one reply and returns. It may run on a loop, on a worker or inside
 * EXEC, and cannot tell which. */
struct call {
    const struct command *command; /* its row, which may be a subcommand's */
    const struct bytes *args;      /* args[0] is the command's name */
    size_t n_args;
    struct session *session;
    struct access access;
    struct resp_writer reply;
    const struct catalog_copy *catalog; /* if set, names are listed from this */
};

enum command_flags {
    CMD_LOOKUP = 1 << 0,        /* allowed with the lookup-only password */
    CMD_BEFORE_AUTH = 1 << 1,   /* allowed with none */
    CMD_WRITES = 1 << 2,        /* waits for its connection's earlier lookups */
    CMD_SLOW = 1 << 3,          /* may block, so it runs on a worker, as any large request does */
    CMD_CATALOG = 1 << 4,       /* lists names, or changes what one means */
    CMD_UNQUEUED = 1 << 5,      /* runs at once even after MULTI */
    CMD_NO_MULTI = 1 << 6,      /* refused after MULTI */
    CMD_LOGS_IN = 1 << 7,       /* waits for session_may_log_in() */
    CMD_SIZES = 1 << 8,         /* may make a filter of any size, whose first adds are slow */
    CMD_FEEDS = 1 << 13,        /* replication needs it, so it queues behind no other client */
    CMD_QUEUED_NAMES = 1 << 14, /* of a queue: one of its commands names a filter */
};

/* The reply of a lookup that a loop may batch in place of calling `run`. The loop leaves errors,
 * missing filters and transactions to `run`. A packed reply is the lookup's output as it is. */
enum batched_reply { BATCHED_NEVER, BATCHED_BOOLEAN, BATCHED_BOOLEANS, BATCHED_PACKED };

#define ARGS_ANY SIZE_MAX

/* Which arguments name filters. */
enum command_names { NAMES_NONE, NAMES_FIRST, NAMES_SECOND, NAMES_ALL };

struct command {
    const char *name; /* a subcommand's is "COMMAND|SUBCOMMAND"; NULL ends a list of rows */
    void (*run)(struct call *call); /* NULL if a subcommand is needed */
    size_t min_args, max_args;      /* not counting the name, but counting a subcommand's */
    unsigned flags;
    enum batched_reply batched;
    enum command_names names;
    const char *usage, *summary;
    unsigned variant;                  /* tells apart the rows that share a `run` */
    const struct command *subcommands; /* if any, the first argument picks the row that counts */
    /* For a pipeline of `name item` adds, given as one call with many items. It writes no reply,
     * but a bit for each boolean that `run` would, and returns how many. `run` gets the rest. */
    size_t (*run_pooled)(struct call *call, uint8_t *answers);
    bool (*must_wait)(struct call *call); /* may be NULL; asked again soon if so */
};

const struct command *command_find(struct bytes name); /* any letter case; NULL if unknown */

/* Finds the call's row, and says whether to run it now. If not, this has replied: with an error
 * (unknown, wrong argument count, not allowed) or by queueing it for EXEC. */
bool command_admit(struct call *call);

/* For an admitted call. These look into the queue for EXEC. */
bool command_writes(const struct call *call);
struct bytes command_first_name(const struct call *call);

/* What its reply needs of the node's standing. */
enum reliance { RELIES_ON_NOTHING, RELIES_ON_READING, RELIES_ON_WRITING };
enum reliance command_reliance(const struct call *call);

void command_refuse(struct call *call, const char *error); /* in place of running it */

/* Whether a loop may run the call. If so, quick_end() its access afterwards. */
bool command_begin_quick(struct call *call);

/* What FD.MEXISTS or FD.MADD asks of its filter. */
struct packed_request {
    struct keys keys;
    struct groups groups; /* no offsets without GROUPS */
    bool are_records;     /* the keys are, for the filter's type to cut */
    double max_seen_share;
    const void *receipts; /* a uint64 for each group or record, or NULL */
};

/* `args` are a call's. Reads none of the bytes of a lookup's last argument. */
enum status command_parse_packed(const struct bytes *args, size_t n_args, bool adds,
                                 struct packed_request *out);

/* For an admitted call: whether it has more RECORDS than a loop should cut. */
bool command_has_long_records(const struct call *call);
