/* options.h: a setting, declared once for flags, the config file, help and completion.
 *
 *     static const struct option_spec options[] = {
 *         {"error", 'e', OPTION_REAL(struct build_settings, error_rate), .value_name = "P",
 *          .default_value = "0.001", .help = "Highest share of absent keys reported present."},
 *         {0},
 *     };
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/status.h"
#include "base/text.h"

struct text_list {
    const char **items;
    size_t n_items;
};

enum status text_list_append(struct text_list *list, const char *text); /* free() the items */

enum option_type {
    OPTION_TYPE_FLAG,
    OPTION_TYPE_TEXT,
    OPTION_TYPE_PATH,
    OPTION_TYPE_LIST,
    OPTION_TYPE_COUNT,
    OPTION_TYPE_SIZE,
    OPTION_TYPE_REAL,
    OPTION_TYPE_CHOICE,
};

/* Each macro names the type and the field that gets the value. A field of the wrong C type does
 * not compile. */
#define OPTION_FLAG(owner, field) OPTION_FIELD(FLAG, owner, field, bool : 0)
#define OPTION_TEXT(owner, field) OPTION_FIELD(TEXT, owner, field, const char * : 0)
#define OPTION_PATH(owner, field) OPTION_FIELD(PATH, owner, field, const char * : 0)
/* May be repeated. */
#define OPTION_LIST(owner, field) OPTION_FIELD(LIST, owner, field, struct text_list : 0)
/* 1000, 1e9, 1.5M or 2G, in powers of 1000. Held to `min`, `max` and what the field can store;
 * an int needs a `max`. */
#define OPTION_COUNT(owner, field)                                                                 \
    OPTION_FIELD(COUNT, owner, field, uint16_t : 0, uint32_t : 0, uint64_t : 0, int : 0)
/* Bytes: 4096, 8GiB or 8G in powers of 1024, and 8GB in powers of 1000. */
#define OPTION_SIZE(owner, field) OPTION_FIELD(SIZE, owner, field, uint64_t : 0)
#define OPTION_REAL(owner, field) OPTION_FIELD(REAL, owner, field, double : 0)
/* An enum field gets the position of the word among those listed. */
#define OPTION_CHOICE(owner, field, ...)                                                           \
    OPTION_FIELD(CHOICE, owner, field, unsigned : 0, int : 0),                                     \
        .choices = ((const char *const[]){__VA_ARGS__, NULL})

#define OPTION_FIELD(kind, owner, field, ...)                                                      \
    .type = OPTION_TYPE_##kind,                                                                    \
    .offset = offsetof(owner, field) + _Generic(((owner *)0)->field, __VA_ARGS__),                 \
    .field_bytes = sizeof(((owner *)0)->field)

struct option_spec {
    const char *name; /* without the dashes */
    char short_name;  /* 0 for none; 'h' is taken by --help */
    enum option_type type;
    size_t offset, field_bytes;
    const char *const *choices;               /* of a text: only what completion offers */
    const char *(*choice_at)(unsigned index); /* in place of `choices`; NULL after the last */
    const char *value_name;                   /* "FILE"; NULL gives one that suits the type */
    const char *default_value; /* as a user would type it; NULL leaves the field zero */
    const char *default_help;  /* says what happens without it, if no one value does */
    uint64_t min, max;         /* of a count or size that is given; a `max` of 0 is no limit */
    bool required;
    bool is_command_line_only;
    const char *help; /* whole sentences, as plain text */
};

/* Options whose fields lie in one struct, `offset` bytes into a subcommand's settings. Subcommands
 * share options by listing the same array. */
struct option_group {
    const char *title;                 /* a heading in --help */
    const struct option_spec *options; /* ends with {0} */
    size_t offset;
};

/* Borrows `text`, which for a flag is NULL, yes or no. A failure's message does not name the
 * option. */
enum status option_set(const struct option_spec *option, const char *text, void *field);
struct short_text option_choices(const struct option_spec *option, const char *separator);
