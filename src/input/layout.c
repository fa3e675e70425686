/* layout.c: finding the header and the separator, and refusing to guess. */
#include "input/layout.h"

#include "base/text.h"

enum { MAX_TITLE_LINES = 100 };

#define UTF16_ADVICE "UTF-16 text: save it as UTF-8, or pipe it through iconv -f UTF-16 -t UTF-8"
#define UNPACK_ADVICE ": unpack it into a pipe, since only gzip and zstd are read directly"
#define SIGNATURE(offset, magic, what)                                                             \
    {                                                                                              \
        offset, {magic, sizeof(magic) - 1}, what                                                   \
    }

/* Taken as text keys, any of these would give a filter that holds none of the real ones. */
static const struct {
    size_t offset;
    struct bytes magic;
    const char *what;
} signatures[] = {
    SIGNATURE(0, "\xff\xfe\0\0", "UTF-32 text: save it as UTF-8"),
    SIGNATURE(0, "\0\0\xfe\xff", "UTF-32 text: save it as UTF-8"),
    SIGNATURE(0, "\xff\xfe", UTF16_ADVICE),
    SIGNATURE(0, "\xfe\xff", UTF16_ADVICE),
    SIGNATURE(0, "FILTERDF\1\0", "a filter, not a key file: see filterd merge"),
    SIGNATURE(0, "PK\3\4", "a zip archive or a spreadsheet: unpack it, or export it as CSV"),
    SIGNATURE(0, "\xd0\xcf\x11\xe0", "an Office document: export it as CSV"),
    SIGNATURE(0, "{\\rtf1", "rich text: save it as plain text"),
    SIGNATURE(0, "SQLite format 3\0", "an SQLite database: export the column as text"),
    SIGNATURE(0, "PAR1\x15", "a Parquet file: export the column as text"),
    SIGNATURE(0, "\x04\x22\x4d\x18", "lz4 data" UNPACK_ADVICE),
    SIGNATURE(0, "7z\xbc\xaf", "a 7z archive" UNPACK_ADVICE),
    SIGNATURE(0, "\3757zXZ", "xz data" UNPACK_ADVICE),
    SIGNATURE(4, "1AY&SY", "bzip2 data" UNPACK_ADVICE),
    SIGNATURE(0, "\x1f\x8b", "compressed twice" UNPACK_ADVICE),
    SIGNATURE(0, "\x28\xb5\x2f\xfd", "compressed twice" UNPACK_ADVICE),
    SIGNATURE(257, "ustar\0", "a tar archive" UNPACK_ADVICE),
    SIGNATURE(257, "ustar  \0", "a tar archive" UNPACK_ADVICE),
};

enum status layout_check_text(struct bytes head)
{
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        struct bytes magic = signatures[i].magic;
        if (head.size >= signatures[i].offset + magic.size &&
            memcmp(head.data + signatures[i].offset, magic.data, magic.size) == 0)
            return fail_with(STATUS_INVALID, "this is %s", signatures[i].what);
    }
    const char *c = head.data;
    if (head.size >= 4 && !c[0] == !c[2] && !c[1] == !c[3] && !c[0] != !c[1])
        return fail_with(STATUS_INVALID, "this is " UTF16_ADVICE);
    return STATUS_OK;
}

struct search {
    const struct keyfile_options *options;
    const char *separators; /* to try */
    struct row_splitter splitter;
    struct bytes head;
    bool is_all;
};

static bool try_split(struct search *search, struct line line, const struct row_format *format,
                      struct row *row)
{
    const char *end = search->head.data + search->head.size;
    return row_split(&search->splitter, format, &line, end, row) == STATUS_OK && row->next;
}

/* Text keys keep their spaces, unless the header shows that this file pads its cells. */
static bool header_is_padded(struct search *search, struct line line, struct row_format format)
{
    struct row row;
    format.trims = false;
    return !try_split(search, line, &format, &row) || row.n_matches == 0 ||
           line_trim(row.cell).size != row.cell.size;
}

static enum status try_header(struct search *search, struct line line, struct layout *layout,
                              bool *is_found)
{
    const char *name = search->options->column_name;
    for (const char *separator = search->separators; *separator; separator++) {
        struct row_format format = {.separator = *separator, .trims = true, .name = name};
        struct row row;
        if (!try_split(search, line, &format, &row) || row.n_matches == 0 ||
            row.n_cells <= layout->n_header_cells)
            continue;
        if (row.n_matches > 1)
            return fail_with(STATUS_INVALID, "the header has %zu columns named %s", row.n_matches,
                             text_quote(bytes_of(name)).text);
        layout->row_format.separator = *separator;
        layout->row_format.column = row.column;
        layout->row_format.trims =
            search->options->format.type != KEY_TEXT || header_is_padded(search, line, format);
        layout->n_header_cells = row.n_cells;
        layout->header_bytes = (size_t)(row.next - search->head.data);
        *is_found = true;
    }
    return STATUS_OK;
}

static enum status fail_without_header(const struct search *search, struct bytes first_line)
{
    const struct keyfile_options *options = search->options;
    return fail_with(STATUS_INVALID,
                     "no header names a column %s, with %s as the separator (see --separator); "
                     "the file starts with %s",
                     text_quote(bytes_of(options->column_name)).text,
                     options->separator ? text_quote(bytes_of(search->separators)).text
                                        : "comma, semicolon, tab or bar",
                     text_quote(first_line).text);
}

static enum status find_header(struct search *search, struct layout *layout, bool *is_found)
{
    const char *start = search->head.data, *end = start + search->head.size;
    struct bytes first_line = {0};
    while (start < end && layout->n_title_lines <= MAX_TITLE_LINES) {
        struct line line = line_at(start, end);
        start = line.next;
        if (line_trim(line.content).size == 0)
            continue;
        enum status status = try_header(search, line, layout, is_found);
        if (status != STATUS_OK || *is_found)
            return status;
        if (layout->n_title_lines++ == 0)
            first_line = line.content;
    }
    if (layout->n_title_lines > (search->is_all ? 0 : MAX_TITLE_LINES))
        return fail_without_header(search, first_line);
    *is_found = search->is_all;
    return STATUS_OK;
}

static enum status find_separator(struct search *search, struct layout *layout, bool *is_found)
{
    const char *start = search->head.data, *end = start + search->head.size;
    struct line line = {.next = start};
    while (line.next < end && line_trim(line.content).size == 0)
        line = line_at(line.next, end);
    *is_found = search->is_all;
    if (line_trim(line.content).size == 0)
        return STATUS_OK;

    layout->separator_is_unseen = true;
    bool is_unfinished = false;
    for (const char *separator = search->separators; *separator; separator++) {
        struct row_format format = {.separator = *separator, .trims = true};
        struct row row;
        if (row_split(&search->splitter, &format, &line, end, &row) != STATUS_OK)
            continue;
        is_unfinished |= !row.next;
        if (row.n_cells < 2)
            continue;
        if (!layout->separator_is_unseen)
            return fail_with(
                STATUS_INVALID, "both %s and %s could separate the columns of %s: give --separator",
                text_quote((struct bytes){&layout->row_format.separator, 1}).text,
                text_quote((struct bytes){separator, 1}).text, text_quote(line.content).text);
        layout->row_format.separator = *separator;
        layout->separator_is_unseen = false;
    }
    *is_found |= !is_unfinished || !layout->separator_is_unseen;
    return STATUS_OK;
}

enum status layout_find(const struct keyfile_options *options, struct bytes head, bool is_all,
                        struct layout *out, bool *is_found)
{
    char given[] = {options->separator, '\0'};
    struct search search = {.options = options,
                            .separators = options->separator ? given : LAYOUT_SEPARATORS,
                            .head = head,
                            .is_all = is_all};
    *out = (struct layout){
        .is_table = options->column_name || options->column_number || options->separator,
        .separator_is_given = options->separator != 0,
        .row_format = {.separator = search.separators[0],
                       .trims = options->format.type != KEY_TEXT,
                       .column = max_u64(options->column_number, 1) - 1},
    };
    *is_found = !out->is_table;
    if (*is_found)
        return STATUS_OK;
    enum status status = options->column_name ? find_header(&search, out, is_found)
                                              : find_separator(&search, out, is_found);
    row_splitter_free(&search.splitter);
    out->n_header_lines = line_count((struct bytes){head.data, out->header_bytes});
    return status;
}
