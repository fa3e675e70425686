/* row.c: libcsv reads every cell in which quoting matters. It copies a byte at a time, so a cell
 * that is bare text, or text between two quotes, is used where it lies.
 *
 * libcsv gets one cell at a time. Given a row, it would either refuse a stray quote in any column,
 * or run that cell on into the rows below. */
#include "input/row.h"

#include <csv.h>

enum { MIN_GROWTH_BYTES = 256 };

struct scan {
    const struct row_format *format;
    const char *line_end; /* of the row's last line so far, before any carriage return */
    const char *end;
    bool is_last;
    struct buffer *scratch;
    struct row *row;

    struct csv_parser csv;
    struct bytes cell; /* the quoted one that is being read */
    bool cell_has_ended;
};

static inline bool is_separator(const struct row_format *format, char c)
{
    return c == format->separator || (format->separator == ' ' && c == '\t');
}

/* Like the other loops here, it is stopped by the line feed that ends the text. */
static inline const char *skip_padding(const struct row_format *format, const char *at)
{
    while (line_is_space(*at) && !is_separator(format, *at) && !format->keeps_spaces)
        at++;
    return at;
}

/* The next separator or carriage return, or `line_end`. */
static inline const char *find_stop(const struct row_format *format, const char *at,
                                    const char *line_end)
{
    const char *stop = row_find_either(at, line_end, format->separator, '\r');
    return format->separator == ' ' ? row_find_either(at, stop, '\t', '\t') : stop;
}

static inline bool is_wanted(const struct row_format *format, size_t column, struct bytes cell)
{
    if (format->name.size == 0)
        return column == format->column;
    cell = line_trim_wide(cell);
    return cell.size == format->name.size &&
           strncasecmp(cell.data, format->name.data, cell.size) == 0;
}

static void on_cell(void *data, size_t size, void *argument)
{
    struct scan *scan = argument;
    scan->cell_has_ended = true;
    scan->cell.size = size;
    if (!is_wanted(scan->format, scan->row->n_cells - 1, (struct bytes){data, size}) ||
        memcmp(data, scan->cell.data, size) == 0)
        return;
    scan->scratch->size = 0;
    buffer_append(scan->scratch, data, size);
    scan->cell = buffer_bytes(scan->scratch);
}

static int is_never_space(unsigned char c)
{
    (void)c;
    return 0;
}

/* csv_parse() cannot be halted, so each piece that it gets ends where the cell might: at the first
 * stop after a quote. */
static const char *unquote(struct scan *scan, const char *opening, const char *quote)
{
    const struct row_format *format = scan->format;
    struct row *row = scan->row;
    /* Programs that part cells with spaces, such as sha1sum, write one line a row. */
    size_t most_bytes = format->separator == ' ' ? 0 : ROW_MAX_QUOTED_BYTES;
    size_t left_bytes = (size_t)(scan->end - scan->line_end);
    const char *limit = scan->line_end + min_u64(left_bytes, most_bytes);
    const char *line_end = scan->line_end, *next = row->next, *stop = NULL;
    scan->cell_has_ended = false;
    for (const char *at = opening; !scan->cell_has_ended; at = quote = stop + 1) {
        if ((quote = row_find_either(quote, limit, '"', '"')) == limit) {
            row->next = scan->is_last || left_bytes >= most_bytes ? row->next : NULL;
            return NULL;
        }
        if (quote > line_end) {
            struct line line = line_at(quote, scan->end);
            line_end = quote + line.content.size;
            next = line.next;
        }
        stop = find_stop(format, quote, line_end);
        size_t size = (size_t)(stop + 1 - at);
        if (format->separator == ' ')
            csv_set_delim(&scan->csv, *stop == '\t' ? '\t' : ' ');
        if (stop - opening > MIN_GROWTH_BYTES)
            csv_set_blk_size(&scan->csv, (size_t)(stop - opening));
        if (csv_parse(&scan->csv, at, size, on_cell, NULL, scan) != size)
            return NULL;
    }
    if (next != row->next)
        row->n_lines += line_count((struct bytes){opening, (size_t)(stop - opening)});
    scan->line_end = line_end;
    row->next = next;
    return stop;
}

/* Returns where the cell stops, or NULL if its quote is a stray one. */
static const char *read_quoted(struct scan *scan, const char *opening)
{
    const char *quote = row_find_either(opening + 1, scan->line_end, '"', '"');
    scan->cell = (struct bytes){opening + 1, (size_t)(quote - opening - 1)};
    if (quote < scan->line_end &&
        (quote + 1 == scan->line_end || is_separator(scan->format, quote[1])))
        return quote + 1;
    const char *stop = unquote(scan, opening, quote);
    if (!stop) {
        scan->scratch->failed |= csv_error(&scan->csv) > CSV_EPARSE;
        csv_fini(&scan->csv, NULL, NULL, NULL);
    }
    return stop;
}

static void read_cells(struct scan *scan, const char *start, struct row *row)
{
    const struct row_format *format = scan->format;
    for (;;) {
        size_t column = row->n_cells++;
        const char *first = skip_padding(format, start), *stop = NULL;
        if (*first == '"' && !(stop = read_quoted(scan, first))) {
            if (!row->next)
                return;
            row->stray_column = min_u64(row->stray_column, column);
        }
        bool is_quoted = stop != NULL;
        stop = is_quoted ? stop : find_stop(format, start, scan->line_end);
        struct bytes cell = is_quoted ? scan->cell : (struct bytes){start, (size_t)(stop - start)};
        row->has_return = stop < scan->line_end && *stop == '\r';
        row_add_cell(row, cell, is_quoted,
                     (is_quoted ? cell.size > 0 : first < stop) || row->has_return,
                     is_wanted(format, column, cell));
        if (stop == scan->line_end || row->has_return)
            return;
        for (start = stop + 1; format->separator == ' ' && line_is_space(*start);)
            start++;
    }
}

struct row row_split_any(const struct row_format *format, struct line line, const char *end,
                         bool is_last, struct buffer *scratch)
{
    struct bytes content = format->separator == ' ' ? line_trim(line.content) : line.content;
    struct row row = {.stray_column = SIZE_MAX, .next = line.next, .n_lines = 1};
    struct scan scan; /* zeroing it would take as long as a short row */
    scan.format = format;
    scan.line_end = content.data + content.size;
    scan.end = end;
    scan.is_last = is_last;
    scan.scratch = scratch;
    scan.row = &row;
    csv_init(&scan.csv, CSV_STRICT);
    csv_set_delim(&scan.csv, (unsigned char)format->separator);
    csv_set_blk_size(&scan.csv, MIN_GROWTH_BYTES);
    if (format->keeps_spaces)
        csv_set_space_func(&scan.csv, is_never_space);
    read_cells(&scan, content.data, &row);
    csv_free(&scan.csv);
    return row;
}
