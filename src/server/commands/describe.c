/* describe.c: COMMAND, HELP and MODULE LIST, which show the command table in Redis's forms. */
#include <stdio.h>

#include "server/commands/call.h"

static size_t count_rows(const struct command *rows)
{
    size_t n_rows = 0;
    while (rows && rows[n_rows].name)
        n_rows++;
    return n_rows;
}

static size_t count_commands(void)
{
    size_t n_commands = 0;
    for (const struct command_family *family = command_families; family->rows; family++)
        n_commands += count_rows(family->rows);
    return n_commands;
}

typedef void describe_fn(struct call *call, const struct command *command);

static void describe_rows(struct call *call, const struct command *rows, describe_fn *describe)
{
    for (; rows && rows->name; rows++)
        describe(call, rows);
}

static void describe_all(struct call *call, describe_fn *describe)
{
    for (const struct command_family *family = command_families; family->rows; family++)
        describe_rows(call, family->rows, describe);
}

/* Takes "client|id" as well as "client". */
static const struct command *find_row(struct bytes name)
{
    const char *bar = name.size > 0 ? memchr(name.data, '|', name.size) : NULL;
    if (!bar)
        return command_find(name);
    size_t n_before = (size_t)(bar - name.data);
    struct bytes words[] = {{name.data, n_before}, {bar + 1, name.size - n_before - 1}};
    const struct command *command = command_find(words[0]);
    return command && command->subcommands ? command_resolve(command, words, 2) : NULL;
}

static void describe_name(struct call *call, const struct command *command)
{
    reply_text(call, command_lower_name(command).text);
}

static void describe_flags(struct call *call, const struct command *command)
{
    unsigned flags = command->flags;
    bool is_read = !(flags & CMD_WRITES) && (command->names != NAMES_NONE || flags & CMD_CATALOG);
    bool is_admin = !(flags & (CMD_WRITES | CMD_LOOKUP | CMD_BEFORE_AUTH)) && !command->subcommands;
    const char *words[] = {
        flags & CMD_WRITES ? "write" : NULL,
        is_read ? "readonly" : NULL,
        is_admin ? "admin" : NULL,
        flags & CMD_BEFORE_AUTH ? "no_auth" : NULL,
        flags & CMD_NO_MULTI ? "no_multi" : NULL,
    };
    size_t n_words = 0;
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (words[i])
            words[n_words++] = words[i];
    }
    resp_set(&call->reply, n_words);
    for (size_t i = 0; i < n_words; i++)
        resp_simple(&call->reply, words[i]);
}

static void describe_info(struct call *call, const struct command *command)
{
    struct resp_writer *reply = &call->reply;
    bool is_fixed = command->min_args == command->max_args;
    size_t first, n_names = command_n_names(command, command->min_args + 1, &first);
    int64_t last = command->names == NAMES_ALL && !is_fixed ? -1 : (int64_t)(first + n_names - 1);

    resp_array(reply, 10);
    describe_name(call, command);
    resp_integer(reply, (is_fixed ? 1 : -1) * (int64_t)(command->min_args + 1));
    describe_flags(call, command);
    reply_count(call, n_names > 0 ? first : 0);
    resp_integer(reply, last);
    resp_integer(reply, n_names > 0); /* the step */
    resp_set(reply, 0);               /* ACL categories */
    resp_set(reply, 0);               /* tips */
    resp_set(reply, 0);               /* key specifications */
    resp_array(reply, count_rows(command->subcommands));
    describe_rows(call, command->subcommands, describe_info);
}

static const char *group_of(const struct command *row)
{
    const struct command *command =
        command_find((struct bytes){row->name, strcspn(row->name, "|")});
    for (const struct command_family *family = command_families;; family++) {
        for (const struct command *member = family->rows; member->name; member++) {
            if (member == command)
                return family->group;
        }
    }
}

/* The whole usage goes as one argument, which redis-cli shows as its hint. */
static void describe_docs(struct call *call, const struct command *command)
{
    describe_name(call, command);
    resp_map(&call->reply, 2 + (command->usage != NULL) + (command->subcommands != NULL));
    reply_field(call, "summary", command->summary);
    reply_field(call, "group", group_of(command));
    if (command->usage) {
        reply_text(call, "arguments");
        resp_array(&call->reply, 1);
        resp_map(&call->reply, 2);
        reply_field(call, "name", command->usage);
        reply_field(call, "type", "string");
    }
    if (command->subcommands) {
        reply_text(call, "subcommands");
        resp_map(&call->reply, count_rows(command->subcommands));
        describe_rows(call, command->subcommands, describe_docs);
    }
}

static void run_info(struct call *call)
{
    if (call->n_args <= 2) {
        resp_array(&call->reply, count_commands());
        describe_all(call, describe_info);
        return;
    }
    resp_array(&call->reply, call->n_args - 2);
    for (size_t i = 2; i < call->n_args; i++) {
        const struct command *row = find_row(call->args[i]);
        if (row)
            describe_info(call, row);
        else
            resp_null(&call->reply);
    }
}

static void run_docs(struct call *call)
{
    if (call->n_args == 2) {
        resp_map(&call->reply, count_commands());
        describe_all(call, describe_docs);
        return;
    }
    size_t n_known = 0;
    for (size_t i = 2; i < call->n_args; i++)
        n_known += find_row(call->args[i]) != NULL;
    resp_map(&call->reply, n_known);
    for (size_t i = 2; i < call->n_args; i++) {
        const struct command *row = find_row(call->args[i]);
        if (row)
            describe_docs(call, row);
    }
}

static void run_count(struct call *call)
{
    reply_count(call, count_commands());
}

static void run_list(struct call *call)
{
    resp_array(&call->reply, count_commands());
    describe_all(call, describe_name);
}

static void run_getkeys(struct call *call)
{
    const struct bytes *args = call->args + 2;
    size_t n_args = call->n_args - 2;
    const struct command *row = command_resolve(command_find(args[0]), args, n_args);
    if (!row) {
        resp_error(&call->reply, "ERR Invalid command specified");
    } else if (row->names == NAMES_NONE) {
        resp_error(&call->reply, "ERR The command has no key arguments");
    } else if (!command_takes(row, n_args)) {
        resp_error(&call->reply, "ERR Invalid number of arguments specified for command");
    } else {
        size_t first, n_names = command_n_names(row, n_args, &first);
        resp_array(&call->reply, n_names);
        for (size_t i = 0; i < n_names; i++)
            resp_bulk(&call->reply, args[first + i]);
    }
}

static void describe_usage(struct call *call, const struct command *row)
{
    char line[256];
    snprintf(line, sizeof line, "%s%s%s", strchr(row->name, '|') + 1, row->usage ? " " : "",
             row->usage ? row->usage : "");
    resp_simple(&call->reply, line);
    snprintf(line, sizeof line, "    %s", row->summary);
    resp_simple(&call->reply, line);
}

void describe_help(struct call *call)
{
    const struct command *rows = command_find(call->args[0])->subcommands;
    resp_array(&call->reply, 2 * count_rows(rows));
    describe_rows(call, rows, describe_usage);
}

void describe_modules(struct call *call)
{
    resp_array(&call->reply, 1);
    resp_map(&call->reply, 4);
    reply_field(call, "name", "bf");
    reply_text(call, "ver");
    resp_integer(&call->reply, COMPATIBLE_BLOOM_VERSION);
    reply_field(call, "path", "");
    reply_text(call, "args");
    resp_array(&call->reply, 0);
}

/* An entry is up to a hundred times the size of the name that asks for it. */
enum { MAX_NAMES_ASKED = 1024 };

static const struct command command_subcommands[] = {
    {"COMMAND|COUNT", run_count, 1, 1, CMD_LOOKUP, .summary = "Counts the commands."},
    {"COMMAND|LIST", run_list, 1, 1, CMD_LOOKUP, .summary = "Names the commands."},
    {"COMMAND|INFO", run_info, 1, MAX_NAMES_ASKED, CMD_LOOKUP, .usage = "[command ...]",
     .summary = "Gives the arity, flags and filter arguments of commands."},
    {"COMMAND|DOCS", run_docs, 1, MAX_NAMES_ASKED, CMD_LOOKUP, .usage = "[command ...]",
     .summary = "Gives the usage of commands."},
    {"COMMAND|GETKEYS", run_getkeys, 2, ARGS_ANY, CMD_LOOKUP, .usage = "command [argument ...]",
     .summary = "Gives the arguments that name filters."},
    HELP_ROW("COMMAND"),
    {0},
};

static const struct command module_subcommands[] = {
    {"MODULE|LIST", describe_modules, 1, 1, CMD_LOOKUP,
     .summary = "Names RedisBloom, for clients that look for it."},
    HELP_ROW("MODULE"),
    {0},
};

const struct command describe_commands[] = {
    {"COMMAND", run_info, 0, ARGS_ANY, CMD_LOOKUP, .summary = "Describes the commands.",
     .subcommands = command_subcommands},
    {"MODULE", NULL, 1, ARGS_ANY, .summary = "Describes the modules.",
     .subcommands = module_subcommands},
    {0},
};
