/* families.h: the command table, which each file here adds its rows to, and what rows imply. */
#pragma once

#include "base/text.h"
#include "engine/transaction.h"
#include "server/command.h"

/* What we tell clients that choose their features by version: the Redis and RedisBloom that our
 * replies follow. */
#define COMPATIBLE_REDIS_VERSION "8.8.0"
#define COMPATIBLE_BLOOM_VERSION 80800

extern const struct command bloom_commands[], client_commands[], connection_commands[],
    cuckoo_commands[], describe_commands[], expiry_commands[], filter_commands[], info_commands[],
    keyspace_commands[], multi_commands[], packed_commands[], pubsub_commands[],
    replication_commands[], server_commands[], transfer_commands[];

struct command_family {
    const char *group;          /* as COMMAND DOCS shows it */
    const struct command *rows; /* NULL ends the list of families */
};

extern const struct command_family command_families[];

/* The row for these arguments: the command's or its subcommand's. NULL if either is unknown. */
const struct command *command_resolve(const struct command *command, const struct bytes *args,
                                      size_t n_args);

/* `n_args` counts the command's name. */
bool command_takes(const struct command *command, size_t n_args);

struct short_text command_lower_name(const struct command *command);

void describe_help(struct call *call);    /* the HELP subcommand of any command */
void describe_modules(struct call *call); /* the reply of MODULE LIST */

#define HELP_ROW(command)                                                                          \
    {                                                                                              \
        .name = command "|HELP", .run = describe_help, .min_args = 1, .max_args = 1,               \
        .flags = CMD_LOOKUP, .summary = "Lists the subcommands."                                   \
    }

/* `n_args` counts the command's name. */
static inline size_t command_n_names(const struct command *command, size_t n_args, size_t *first)
{
    *first = command->names == NAMES_SECOND ? 2 : 1;
    return command->names == NAMES_ALL ? n_args - 1 : command->names != NAMES_NONE;
}

/* That commands with these flags need. */
static inline enum transaction_scope command_scope(unsigned flags)
{
    if (flags & CMD_WRITES)
        return flags & CMD_CATALOG ? TRANSACTION_CATALOG : TRANSACTION_WRITES;
    return flags & CMD_CATALOG ? TRANSACTION_LISTS : TRANSACTION_READS;
}
