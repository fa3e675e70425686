/* row.c: libcsv reads every cell in which quoting matters. It copies a byte at a time, so a cell
 * that is bare text, or text between two quotes, is used where it lies.
 *
 * libcsv gets one cell at a time. Given a row, it would either refuse a stray quote in any column,
 * or run that cell on into the rows below. */
#include "input/row.h"

#include <csv.h>

typedef uint64_t u64x2 __attribute__((vector_size(ROW_PADDING_BYTES)));

struct scan {
    const struct row_format *format;
    const char *line_end; /* of the row's last line so far, before any carriage return */
    const char *end;
    bool is_last;
    struct buffer *scratch;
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

/* The first of two bytes, or `limit`. Most cells end sooner than a call to memchr() would. */
static inline const char *find_either(const char *at, const char *limit, char one, char other)
{
    for (; at < limit; at += ROW_PADDING_BYTES) {
        char text __attribute__((vector_size(ROW_PADDING_BYTES)));
        memcpy(&text, at, sizeof text);
        u64x2 found = (u64x2)((text == one) | (text == other));
        if (found[0] | found[1]) {
            at += found[0] ? __builtin_ctzll(found[0]) / 8 : 8 + __builtin_ctzll(found[1]) / 8;
            break;
        }
    }
    return at < limit ? at : limit;
}

/* The next separator or carriage return, or `line_end`. */
static inline const char *find_stop(const struct row_format *format, const char *at,
                                    const char *line_end)
{
    const char *stop = find_either(at, line_end, format->separator, '\r');
    return format->separator == ' ' ? find_either(at, stop, '\t', '\t') : stop;
}

static inline bool is_wanted(const struct row_format *format, size_t column, struct bytes cell)
{
    if (format->name.size == 0)
        return column == format->column;
    cell = line_trim_wide(cell);
    return cell.size == format->name.size &&
           strncasecmp(cell.data, format->name.data, cell.size) == 0;
}

/* ---- Through libcsv ---- */

struct unquoting {
    struct row_format format;
    size_t column;
    struct buffer *scratch;
    struct bytes cell; /* starts as the text after the opening quote */
    struct line last;  /* the end of the cell's last line; `next` is NULL if more text is needed */
    bool has_ended;
};

static void on_cell(void *data, size_t size, void *argument)
{
    struct unquoting *unquoting = argument;
    unquoting->has_ended = true;
    unquoting->cell.size = size;
    if (memcmp(data, unquoting->cell.data, size) == 0 ||
        !is_wanted(&unquoting->format, unquoting->column, (struct bytes){data, size}))
        return;
    unquoting->scratch->size = 0;
    buffer_append(unquoting->scratch, data, size);
    unquoting->cell = buffer_bytes(unquoting->scratch);
}

static int is_never_space(unsigned char c)
{
    (void)c;
    return 0;
}

/* Returns where the cell stops, or NULL if its quote is a stray one. csv_parse() cannot be halted,
 * so each piece that it gets ends where the cell might: at the first stop after a quote. */
__attribute__((noinline)) static const char *unquote(struct unquoting *unquoting, const char *at,
                                                     const char *limit, const char *end)
{
    const struct row_format *format = &unquoting->format;
    struct bytes *line = &unquoting->last.content;
    const char *start = at, *stop = NULL, *quote = NULL;
    struct csv_parser csv;
    csv_init(&csv, CSV_STRICT);
    csv_set_space_func(&csv, format->keeps_spaces ? is_never_space : NULL);
    for (const char *from = at + 1; !unquoting->has_ended; from = at = stop + 1) {
        if (from >= limit || !(quote = memchr(from, '"', (size_t)(limit - from)))) {
            unquoting->last.next = NULL;
            break;
        }
        if (quote > line->data + line->size)
            unquoting->last = line_at(quote, end);
        stop = find_stop(format, quote, line->data + line->size);
        size_t size = (size_t)(stop + 1 - at);
        csv_set_delim(&csv,
                      (unsigned char)(is_separator(format, *stop) ? *stop : format->separator));
        csv_set_blk_size(&csv, (size_t)(stop + 1 - start));
        if (csv_parse(&csv, at, size, on_cell, NULL, unquoting) != size)
            break;
    }
    unquoting->scratch->failed |= csv_error(&csv) > CSV_EPARSE;
    csv_free(&csv);
    return unquoting->has_ended ? stop : NULL;
}

/* ---- Rows ---- */

/* Returns where the cell that opens at `quote` stops, or NULL if the quote is a stray one. */
static inline const char *read_quoted(struct scan *scan, const char *quote, struct row *row,
                                      struct bytes *cell)
{
    const char *close = find_either(quote + 1, scan->line_end, '"', '"');
    *cell = (struct bytes){quote + 1, (size_t)(close - quote - 1)};
    if (close < scan->line_end &&
        (close + 1 == scan->line_end || is_separator(scan->format, close[1])))
        return close + 1;

    /* Programs that part cells with spaces, such as sha1sum, write one line a row. */
    size_t most_bytes = scan->format->separator == ' ' ? 0 : ROW_MAX_QUOTED_BYTES;
    size_t left_bytes = (size_t)(scan->end - scan->line_end);
    struct unquoting unquoting = {.format = *scan->format,
                                  .column = row->n_cells - 1,
                                  .scratch = scan->scratch,
                                  .cell = *cell,
                                  .last = {{scan->line_end, 0}, row->next}};
    const char *stop =
        unquote(&unquoting, quote, scan->line_end + min_u64(left_bytes, most_bytes), scan->end);
    if (!unquoting.last.next && !scan->is_last && left_bytes < most_bytes)
        row->next = NULL;
    if (!stop)
        return NULL;
    *cell = unquoting.cell;
    if (unquoting.last.next != row->next)
        row->n_lines += line_count((struct bytes){quote, (size_t)(stop - quote)});
    scan->line_end = unquoting.last.content.data + unquoting.last.content.size;
    row->next = unquoting.last.next;
    return stop;
}

static inline void split(const struct row_format *format, const struct line *line, const char *end,
                         bool is_last, struct buffer *scratch, struct row *restrict out)
{
    struct bytes content = format->separator == ' ' ? line_trim(line->content) : line->content;
    struct scan scan = {format, content.data + content.size, end, is_last, scratch};

    *out = (struct row){.stray_column = SIZE_MAX, .next = line->next, .n_lines = 1};
    for (const char *start = content.data;;) {
        size_t column = out->n_cells++;
        const char *first = *start > ' ' ? start : skip_padding(format, start), *stop = NULL;
        struct bytes cell;
        if (*first == '"' && !(stop = read_quoted(&scan, first, out, &cell))) {
            if (!out->next)
                return;
            out->stray_column = min_u64(out->stray_column, column);
        }
        bool is_quoted = stop != NULL;
        if (!is_quoted) {
            stop = find_stop(format, start, scan.line_end);
            cell = (struct bytes){start, (size_t)(stop - start)};
        }
        if (is_quoted ? cell.size > 0 : first < stop) {
            out->n_used_cells = out->n_cells;
            out->n_filled_cells++;
        }
        if (is_wanted(format, column, cell)) {
            out->cell.data = cell.data; /* as a whole, it would go through the stack and stall */
            out->column = column;
            out->cell.size = cell.size;
            out->is_quoted = is_quoted;
            out->n_matches++;
        }
        if (stop == scan.line_end)
            return;
        if (*stop == '\r') {
            out->has_return = true;
            out->n_used_cells = out->n_cells; /* so that the row is not passed over as blank */
            return;
        }
        for (start = stop + 1; format->separator == ' ' && line_is_space(*start);)
            start++;
    }
}

/* Flattened, so that the usual case gets a copy that is free of the tests for the others. */
__attribute__((flatten)) void row_split(const struct row_format *format, const struct line *line,
                                        const char *end, bool is_last, struct buffer *scratch,
                                        struct row *out)
{
    struct row_format usual = {.separator = format->separator, .column = format->column};
    if (usual.separator != ' ' && !format->keeps_spaces && format->name.size == 0)
        split(&usual, line, end, is_last, scratch, out);
    else
        split(format, line, end, is_last, scratch, out);
}
