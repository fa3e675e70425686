/* command.c: from a name to its row, and the checks that the row asks for. */
#include "server/command.h"

#include <assert.h>

#include "base/text.h"
#include "engine/quick.h"
#include "server/commands/families.h"
#include "server/commands/multi.h"

enum { NAME_MAX_BYTES = 16, INDEX_BITS = 9, INDEX_SLOTS = 1 << INDEX_BITS };

/* So few items touch few pages, however large a filter they make. */
enum { MAX_QUICK_SIZING_ARGS = 32 };

const struct command_family command_families[] = {
    {"connection", connection_commands},
    {"connection", client_commands},
    {"server", server_commands},
    {"server", info_commands},
    {"server", describe_commands},
    {"server", replication_commands},
    {"transactions", multi_commands},
    {"pubsub", pubsub_commands},
    {"generic", keyspace_commands},
    {"generic", expiry_commands},
    {"bf", bloom_commands},
    {"cf", cuckoo_commands},
    {"filterd", packed_commands},
    {"filterd", filter_commands},
    {"filterd", transfer_commands},
    {NULL, NULL},
};

/* A name in lower case, as two words that may overlap. With the size, they give every byte. */
struct name_key {
    uint64_t head, tail;
    size_t size;
};

/* Open addressing, about an eighth full. Constant once main() starts. */
static struct slot {
    struct name_key key;
    const struct command *command;
} slots[INDEX_SLOTS];

/* Sets bit 5 of each byte that has bit 6. Only a capital becomes a letter, and nothing a dot. */
static uint64_t lower_case(uint64_t word)
{
    return word | (word & UINT64_C(0x4040404040404040)) >> 1;
}

static struct name_key name_key(struct bytes name)
{
    const char *end = name.data + name.size;
    uint64_t head = 0, tail = 0;
    if (name.size >= 8) {
        head = load_u64(name.data);
        tail = load_u64(end - 8);
    } else if (name.size >= 4) {
        head = load_u32(name.data);
        tail = load_u32(end - 4);
    } else {
        for (size_t i = 0; i < name.size; i++)
            head = head << 8 | (unsigned char)name.data[i];
    }
    return (struct name_key){lower_case(head), lower_case(tail), name.size};
}

/* The name's slot, or the empty one where it would go. */
static inline struct slot *find_slot(struct bytes name)
{
    struct name_key key = name_key(name);
    for (size_t i = (key.head + 3 * key.tail) * MIX_GOLDEN >> (64 - INDEX_BITS);; i++) {
        struct slot *slot = &slots[i % INDEX_SLOTS];
        if (!slot->command || (slot->key.head == key.head && slot->key.tail == key.tail &&
                               slot->key.size == key.size))
            return slot;
    }
}

__attribute__((constructor)) static void index_commands(void)
{
    for (const struct command_family *family = command_families; family->rows; family++) {
        for (const struct command *command = family->rows; command->name; command++) {
            struct bytes name = bytes_of(command->name);
            struct slot *slot = find_slot(name);
            assert(name.size <= NAME_MAX_BYTES && !slot->command);
            *slot = (struct slot){name_key(name), command};
        }
    }
}

const struct command *command_find(struct bytes name)
{
    return name.size <= NAME_MAX_BYTES ? find_slot(name)->command : NULL;
}

const struct command *command_resolve(const struct command *command, const struct bytes *args,
                                      size_t n_args)
{
    if (!command || !command->subcommands || n_args < 2)
        return command;
    for (const struct command *row = command->subcommands; row->name; row++) {
        if (bytes_is_word(args[1], strchr(row->name, '|') + 1))
            return row;
    }
    return NULL;
}

struct short_text command_lower_name(const struct command *command)
{
    struct short_text name = {{0}};
    for (size_t i = 0; command->name[i]; i++)
        name.text[i] = (char)lower_case((unsigned char)command->name[i]);
    return name;
}

bool command_takes(const struct command *command, size_t n_args)
{
    return n_args - 1 >= command->min_args && n_args - 1 <= command->max_args;
}

static bool role_allows(enum role role, unsigned flags)
{
    return role == ROLE_ADMIN || flags & CMD_BEFORE_AUTH ||
           (role == ROLE_LOOKUP && flags & CMD_LOOKUP);
}

/* Replies with the reason, if there is one. */
static bool refuse(const struct command *command, struct call *call)
{
    const struct command *row = call->command;
    struct resp_writer *reply = &call->reply;
    const struct session *session = call->session;
    if (!command)
        resp_error(reply, "ERR unknown command %s", text_quote(call->args[0]).text);
    else if (!row)
        resp_error(reply, "ERR unknown subcommand %s. Try %s HELP.", text_quote(call->args[1]).text,
                   command->name);
    else if (!command_takes(row, call->n_args))
        resp_error(reply, "ERR wrong number of arguments for '%s' command",
                   command_lower_name(row).text);
    else if (!role_allows(session->role, row->flags) && session->role == ROLE_NONE)
        resp_error(reply, "NOAUTH Authentication required.");
    else if (!role_allows(session->role, row->flags))
        resp_error(reply, "NOPERM the lookup password gives no permission to run the '%s' command",
                   command_lower_name(row).text);
    else if (session->in_multi && row->flags & CMD_NO_MULTI)
        resp_error(reply, "ERR Command not allowed inside a transaction");
    else
        return false;
    return true;
}

/* Not inlined, so that the plain case below needs no stack frame. */
__attribute__((noinline)) static bool admit_with_care(const struct command *command,
                                                      struct call *call)
{
    const struct command *row = call->command = command_resolve(command, call->args, call->n_args);
    if (refuse(command, call)) {
        if (row && row->run == multi_exec) /* the client takes its transaction to be over */
            session_end_multi(call->session);
        multi_abort(call->session);
        return false;
    }
    assert(row);
    if (!call->session->in_multi || row->flags & CMD_UNQUEUED)
        return true;
    if (row->names != NAMES_NONE)
        call->session->queue.flags |= CMD_QUEUED_NAMES;
    multi_queue(call);
    return false;
}

bool command_admit(struct call *call)
{
    const struct command *command = call->command = command_find(call->args[0]);
    const struct session *session = call->session;
    if (command && !command->subcommands && !session->in_multi &&
        command_takes(command, call->n_args) && role_allows(session->role, command->flags))
        return true;
    return admit_with_care(command, call);
}

bool command_writes(const struct call *call)
{
    bool is_exec = call->command->run == multi_exec;
    return (is_exec ? call->session->queue.flags : call->command->flags) & CMD_WRITES;
}

enum reliance command_reliance(const struct call *call)
{
    if (command_writes(call))
        return RELIES_ON_WRITING;
    bool is_exec = call->command->run == multi_exec;
    return (is_exec ? call->session->queue.flags & (CMD_QUEUED_NAMES | CMD_CATALOG)
                    : call->command->names != NAMES_NONE || call->command->flags & CMD_CATALOG)
               ? RELIES_ON_READING
               : RELIES_ON_NOTHING;
}

void command_refuse(struct call *call, const char *error)
{
    resp_error(&call->reply, "%s", error);
    session_end_multi(call->session);
}

struct bytes command_first_name(const struct call *call)
{
    if (call->command->run == multi_exec)
        return multi_first_name(call->session);
    size_t first, n_names = command_n_names(call->command, call->n_args, &first);
    return n_names > 0 ? call->args[first] : (struct bytes){0};
}

bool command_begin_quick(struct call *call)
{
    const struct command *row = call->command;
    if (row->run == multi_exec)
        return multi_begin_quick(call);
    size_t first, n_names = command_n_names(row, call->n_args, &first);
    if (row->flags & CMD_SLOW)
        return false;
    if (n_names == 0 && !(row->flags & CMD_CATALOG))
        return true;
    if (!quick_begin(&call->access, command_scope(row->flags), call->args + first, n_names, false))
        return false;
    if (call->access.entered || !(row->flags & CMD_SIZES) || call->n_args <= MAX_QUICK_SIZING_ARGS)
        return true;
    quick_end(&call->access);
    return false;
}
