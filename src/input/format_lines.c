/* format_lines.c: a key or a record on each line. */
#include "input/format.h"

/* Lends the slow path a copy, so that the loop can keep its own record in registers. */
static inline enum status read_with(enum status (*read_odd)(struct block *, struct record *),
                                    struct block *block, struct record *record)
{
    struct record copy = *record;
    enum status status = read_odd(block, &copy);
    record->has_key = copy.has_key;
    record->digest = copy.digest;
    return status;
}

/* ---- Hex and int, which nothing else can be mistaken for ---- */

static enum status read_odd_number(struct block *block, struct record *record)
{
    const char *marker = block->options->comment;
    struct bytes line = line_trim_wide(record->line.content), key = line;
    if (line.size == 0)
        return STATUS_OK;
    if (marker)
        key = line_before_comment(key, marker);
    if (!marker || *marker)
        key = line_before_comment(key, line_opens_as_comment(key) && *key.data == '%' ? "%" : "#");
    if (key.size == 0) {
        struct key_format format = block->format;
        block->has_marked_key |=
            !marker && key_digest_text(&format, line_after(line, 1), &record->digest) == STATUS_OK;
        return format_skip(block, SKIP_COMMENT);
    }
    if (format_take_key(block, record, line_trim_wide(key)) == STATUS_OK)
        return STATUS_OK;
    return doubts_explain_bad_key(key, true, block->starts_file && block->digests.size == 0);
}

static inline enum status read_number(struct block *block, struct record *record, void *context)
{
    (void)context;
    struct bytes key = line_trim(record->line.content);
    if (key.size == 0 || format_take_key(block, record, key) == STATUS_OK)
        return STATUS_OK;
    return read_with(read_odd_number, block, record);
}

/* ---- Text ---- */

static enum status read_odd_text(struct block *block, struct record *record)
{
    const struct keyfile_options *options = block->options;
    struct bytes line = record->line.content, key = line;
    if (options->comment && (key = line_before_comment(line, options->comment)).size == 0)
        return format_skip(block, SKIP_COMMENT);
    struct bytes trimmed = line_trim_wide(key);
    bool is_doubted = !options->file_format_is_given;
    if (options->trimming == SPACES_TRIMMED || (is_doubted && options->trimming == SPACES_STOP)) {
        if (trimmed.size == 0)
            return STATUS_OK;
        key = options->trimming == SPACES_TRIMMED ? trimmed : key;
    }
    if (is_doubted && trimmed.size > 0) {
        survey_sample(block, trimmed);
        if (doubts_check_line(options, trimmed) != STATUS_OK)
            return STATUS_INVALID;
        if (options->trimming == SPACES_STOP && trimmed.size != key.size)
            return doubts_fail_spaces(key, "--format lines");
    }
    return format_take_key(block, record, key);
}

/* Where each byte that makes a line odd comes next. They are rare, so one search passes over many
 * lines. */
struct lookout {
    char bytes[5];
    const char *places[5];
    const char *nearest, *end;
};

/* Moves the lookout past a line, and says whether one of its bytes is within that. */
static bool pass_line(struct lookout *lookout, const char *content_end, const char *next)
{
    bool is_within = lookout->nearest < content_end;
    lookout->nearest = lookout->end;
    for (size_t i = 0; i < COUNT_OF(lookout->places); i++) {
        const char **place = &lookout->places[i];
        if (*place < next &&
            !(*place = memchr(next, lookout->bytes[i], (size_t)(lookout->end - next))))
            *place = lookout->end;
        lookout->nearest = *place < lookout->nearest ? *place : lookout->nearest;
    }
    return is_within;
}

static inline enum status read_text(struct block *block, struct record *record, void *context)
{
    struct lookout *lookout = context;
    struct bytes line = record->line.content;
    bool is_odd = lookout->nearest < record->line.next &&
                  pass_line(lookout, line.data + line.size, record->line.next);
    if (line.size == 0)
        return STATUS_OK;
    if (is_odd || doubts_has_edge(line) || block->n_samples_wanted > 0)
        return read_with(read_odd_text, block, record);
    return format_take_key(block, record, line);
}

/* ---- Records, in which commas, tabs, quotes and spaces are all prose ---- */

static inline enum status read_prose(struct block *block, struct record *record, void *context)
{
    (void)context;
    const char *marker = block->options->comment;
    struct bytes line = line_trim_wide(record->line.content);
    if (line.size == 0)
        return STATUS_OK;
    if (marker && (line = line_before_comment(line, marker)).size == 0)
        return format_skip(block, SKIP_COMMENT);
    return format_take_record(block, record, line);
}

static bool is_named_as_table(const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash : path;
    return strcasestr(name, ".csv") || strcasestr(name, ".tsv");
}

/* As id,question,answer is. Prose has spaces, or is not ASCII. */
static bool is_bare_header(struct bytes line)
{
    bool is_quoted = false, has_cells = false;
    for (const char *at = line.data; at < line.data + line.size; at++) {
        if (*at == ' ' || *at == '\0' || *at & 0x80)
            return false;
        is_quoted ^= *at == '"';
        has_cells |= !is_quoted && strchr(COLUMNS_SEPARATORS, *at);
    }
    return has_cells;
}

/* What to say of a file whose first line, not empty, shows that it is not prose; otherwise NULL. */
static const char *name_other_format(const char *path, struct bytes line)
{
    struct bytes inner = line_after(line, line_span(line, "[ "));
    if (line_span(line, "[{ ") == line.size ||
        (inner.size < line.size && (inner.data[0] == '"' || doubts_name_document(inner))))
        return "opens JSON: give --field NAME for an object on each line, as jq -c '.[]' writes "
               "them";
    const char *document = doubts_name_document(line);
    if (!document && (is_named_as_table(path) || is_bare_header(line)))
        return "seems to open a table: give --column NAME or NUMBER";
    return document;
}

static bool may_precede_data(const struct keyfile_options *options, struct bytes line)
{
    return line.size == 0 || line.data[0] == '#' || line_starts_with(line, "//") ||
           line_starts_with(line, "```") ||
           (options->comment && line_before_comment(line, options->comment).size == 0);
}

/* Prose may quote JSON, so only the line that opens a file counts. */
static enum status check_opening(const struct keyfile_options *options,
                                 const struct file_head *head, struct columns *out)
{
    if (!key_format_has_records(options->format) || options->file_format_is_given)
        return STATUS_OK;
    for (size_t at = 0; at < head->text.size;) {
        struct line line = line_at(head->text.data + at, head->text.data + head->text.size);
        struct bytes text = line_trim(line.content);
        at = (size_t)(line.next - head->text.data);
        if (may_precede_data(options, text))
            continue;
        const char *cause = name_other_format(head->name, text);
        return cause ? fail_with(STATUS_INVALID,
                                 "%s %s, or --format lines if each whole line is a record",
                                 text_quote(text).text, cause)
                     : STATUS_OK;
    }
    out->needs_more_lines = true;
    return STATUS_OK;
}

static enum status parse_lines(struct block *block)
{
    if (key_format_has_records(block->format))
        return format_walk(block, read_prose, NULL);
    if (block->format.type != KEY_TEXT)
        return format_walk(block, read_number, NULL);
    const char *text = block->text.data, *marker = block->options->comment;
    struct lookout lookout = {.bytes = {marker ? *marker : '\0', DOUBTS_BYTES},
                              .end = text + block->text.size};
    lookout.nearest = lookout.end;
    for (size_t i = 0; i < COUNT_OF(lookout.places); i++) {
        const char *place =
            i > 0 || marker ? memchr(text, lookout.bytes[i], block->text.size) : NULL;
        lookout.places[i] = place ? place : lookout.end;
        lookout.nearest = lookout.places[i] < lookout.nearest ? place : lookout.nearest;
    }
    return format_walk(block, read_text, &lookout);
}

const struct format format_lines = {.find_columns = check_opening, .parse = parse_lines};
