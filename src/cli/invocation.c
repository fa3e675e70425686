/* invocation.c: flags first, then the config file, then defaults for what is still unset. */
#include "cli/invocation.h"

#include <assert.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/config_file.h"

enum { FIRST_LONG_CODE = 256, ARGUMENT_CODE = 1 };

size_t subcommand_options(const struct subcommand *subcommand,
                          struct placed_option out[MAX_OPTIONS])
{
    size_t n_options = 0;
    for (size_t i = 0; i < SUBCOMMAND_MAX_GROUPS; i++) {
        const struct option_group *group = &subcommand->groups[i];
        for (const struct option_spec *spec = group->options; spec && spec->name; spec++) {
            assert(n_options < MAX_OPTIONS);
            out[n_options++] =
                (struct placed_option){.spec = spec,
                                       .offset = group->offset + spec->offset,
                                       .heading = spec == group->options ? group->title : NULL};
        }
    }
    return n_options;
}

static size_t edit_distance(const char *a, const char *b)
{
    size_t row[64], b_size = min_u64(strlen(b), COUNT_OF(row) - 1);
    for (size_t j = 0; j <= b_size; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= b_size; j++) {
            size_t replaced = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = min_u64(replaced, min_u64(row[j], row[j - 1]) + 1);
        }
    }
    return row[b_size];
}

struct short_text suggest_name(const char *typed, const char *prefix, const char *const *names,
                               size_t n_names)
{
    struct short_text suggestion = {""};
    size_t typed_size = strlen(typed), best = min_u64(3, typed_size / 2 + 1);
    for (size_t i = 0; i < n_names; i++) {
        size_t distance = edit_distance(typed, names[i]);
        if (typed_size > 2 && strncmp(typed, names[i], typed_size) == 0)
            distance = 0;
        if (distance < best) {
            best = distance;
            snprintf(suggestion.text, sizeof suggestion.text, "; did you mean %s%s?", prefix,
                     names[i]);
        }
    }
    return suggestion;
}

static void *field_of(const struct invocation *call, size_t index)
{
    return (char *)call->settings + call->options[index].offset;
}

/* Returns n_options if there is none of that name. */
static size_t find_option(const struct invocation *call, const char *name)
{
    size_t index = 0;
    while (index < call->n_options && strcmp(call->options[index].spec->name, name) != 0)
        index++;
    return index;
}

static struct short_text suggest_option(const struct invocation *call, const char *typed,
                                        const char *prefix)
{
    const char *names[MAX_OPTIONS];
    for (size_t i = 0; i < call->n_options; i++)
        names[i] = call->options[i].spec->name;
    return suggest_name(typed, prefix, names, call->n_options);
}

static enum status set_flag(struct invocation *call, size_t index, const char *text)
{
    const struct option_spec *spec = call->options[index].spec;
    call->options[index].given = GIVEN_AS_FLAG;
    enum status status = option_set(spec, text, field_of(call, index));
    return status == STATUS_OK ? status
                               : fail_with(status, "--%s: %s", spec->name, status_message());
}

/* getopt_long() takes any unique prefix, which hides a slip and breaks when an option is added. */
static enum status check_spelling(const struct invocation *call, const char *word)
{
    if (strncmp(word, "--", 2) != 0)
        return STATUS_OK;
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word + 2, "="), word + 2);
    size_t index = find_option(call, name);
    if (index == call->n_options && strcmp(name, "help") != 0)
        return fail_with(STATUS_INVALID, "unknown option %s%s",
                         text_quote((struct bytes){word, 2 + strlen(name)}).text,
                         suggest_option(call, name, "--").text);
    bool is_flag = index == call->n_options || call->options[index].spec->type == OPTION_TYPE_FLAG;
    if (is_flag && strchr(word, '='))
        return fail_with(STATUS_INVALID, "--%s takes no value", name);
    return STATUS_OK;
}

static enum status take_flag(struct invocation *call, int code, const char *word)
{
    if (code == ARGUMENT_CODE)
        return text_list_append(&call->arguments, optarg);
    if (code == ':')
        return fail_with(STATUS_INVALID, "%s needs a value", word);
    if (code >= FIRST_LONG_CODE)
        return set_flag(call, (size_t)code - FIRST_LONG_CODE, optarg);
    for (size_t i = 0; i < call->n_options; i++)
        if (call->options[i].spec->short_name == code)
            return set_flag(call, i, optarg);
    return fail_with(STATUS_INVALID, "unknown option %s",
                     text_quote((struct bytes){(char[]){'-', (char)optopt}, 2}).text);
}

static enum status read_flags(struct invocation *call, int argc, char **argv, bool *wants_help)
{
    struct option long_options[MAX_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    char short_options[2 * MAX_OPTIONS + 4] = "-:h"; /* arguments in order; we print the errors */
    for (size_t i = 0; i < call->n_options; i++) {
        const struct option_spec *spec = call->options[i].spec;
        bool has_value = spec->type != OPTION_TYPE_FLAG;
        long_options[i + 1] =
            (struct option){spec->name, has_value, NULL, FIRST_LONG_CODE + (int)i};
        char *end = short_options + strlen(short_options);
        end[0] = spec->short_name;
        end[1] = spec->short_name && has_value ? ':' : '\0';
    }

    enum status status = STATUS_OK;
    for (optind = 0; status == STATUS_OK;) { /* 0 makes getopt start afresh */
        const char *word = argv[optind ? optind : 1];
        int code = getopt_long(argc, argv, short_options, long_options, NULL);
        if (code == -1)
            break;
        status = check_spelling(call, word);
        *wants_help = status == STATUS_OK && code == 'h';
        if (*wants_help)
            return STATUS_OK;
        if (status == STATUS_OK)
            status = take_flag(call, code, word);
    }
    for (int i = optind; i < argc && status == STATUS_OK; i++) /* after "--" */
        status = text_list_append(&call->arguments, argv[i]);
    return status;
}

static enum status take_setting(void *context, const char *name, const char *value)
{
    struct invocation *call = context;
    size_t index = find_option(call, name);
    if (index == call->n_options)
        return fail_with(STATUS_INVALID, "unknown setting %s%s", text_quote(bytes_of(name)).text,
                         suggest_option(call, name, "").text);
    const struct option_spec *spec = call->options[index].spec;
    if (spec->is_command_line_only)
        return fail_with(STATUS_INVALID, "%s is only for the command line", name);
    enum status status = STATUS_OK;
    if (call->options[index].given == GIVEN_AS_FLAG) {
        /* The flag wins, but a bad value should not lie in wait for the day it is dropped. */
        uint64_t unused;
        if (spec->type != OPTION_TYPE_LIST)
            status = option_set(spec, value, &unused);
    } else if (call->options[index].given && spec->type != OPTION_TYPE_LIST) {
        return fail_with(STATUS_INVALID, "%s is set twice", name);
    } else {
        char *copy = strdup(value);
        if (!copy || text_list_append(&call->config_values, copy) != STATUS_OK) {
            free(copy);
            return fail_no_memory();
        }
        call->options[index].given = GIVEN_IN_FILE;
        status = option_set(spec, copy, field_of(call, index));
    }
    return status == STATUS_OK ? status : fail_with(status, "%s: %s", name, status_message());
}

static enum status check_complete(const struct invocation *call)
{
    for (size_t i = 0; i < call->n_options; i++)
        if (call->options[i].spec->required && !call->options[i].given)
            return fail_with(STATUS_INVALID, "--%s is required", call->options[i].spec->name);
    size_t min = call->subcommand->min_arguments, max = call->subcommand->max_arguments;
    if (call->arguments.n_items < min)
        return fail_with(STATUS_INVALID, "too few arguments");
    if (call->arguments.n_items > max)
        return fail_with(STATUS_INVALID, "unexpected argument %s",
                         text_quote(bytes_of(call->arguments.items[max])).text);
    return STATUS_OK;
}

enum status invocation_parse(struct invocation *call, const struct subcommand *subcommand, int argc,
                             char **argv, bool *wants_help)
{
    *wants_help = false;
    *call = (struct invocation){.subcommand = subcommand,
                                .settings = calloc(1, max_u64(subcommand->settings_bytes, 1))};
    if (!call->settings)
        return fail_no_memory();
    call->n_options = subcommand_options(subcommand, call->options);

    enum status status = read_flags(call, argc, argv, wants_help);
    if (status != STATUS_OK || *wants_help)
        return status;
    size_t config = find_option(call, "config");
    if (config < call->n_options && call->options[config].given)
        status = config_file_read(*(const char **)field_of(call, config), take_setting, call);

    for (size_t i = 0; i < call->n_options && status == STATUS_OK; i++) {
        const struct option_spec *spec = call->options[i].spec;
        if (spec->default_value && !call->options[i].given)
            status = option_set(spec, spec->default_value, field_of(call, i));
    }
    return status == STATUS_OK ? check_complete(call) : status;
}

void invocation_free(struct invocation *call)
{
    for (size_t i = 0; i < call->n_options; i++)
        if (call->options[i].spec->type == OPTION_TYPE_LIST)
            free(((struct text_list *)field_of(call, i))->items);
    for (size_t i = 0; i < call->config_values.n_items; i++)
        free((char *)call->config_values.items[i]);
    free(call->config_values.items);
    free(call->arguments.items);
    free(call->settings);
}

bool option_given(const struct invocation *call, const char *name)
{
    size_t index = find_option(call, name);
    assert(index < call->n_options);
    return call->options[index].given;
}
