/* row.c: RFC 4180's quoting, cell by cell.
 *
 * libcsv cannot do this job: at a stray quote it either gives up without saying in which cell, or
 * runs the cell on into the rows below. */
#include "input/row.h"

typedef uint64_t u64x2 __attribute__((vector_size(ROW_PADDING_BYTES)));

struct scan {
    const struct row_format *format;
    const char *line_end; /* of the row's last line so far, before any carriage return */
    const char *end;
    bool is_last;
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

static inline const char *find_separator(const struct scan *scan, const char *at, struct row *row)
{
    char separator = scan->format->separator;
    const char *stop = find_either(at, scan->line_end, separator, '\r');
    if (separator == ' ')
        stop = find_either(at, stop, '\t', '\t');
    if (stop == scan->line_end || *stop != '\r')
        return stop;
    row->has_return = true;
    return scan->line_end;
}

static inline const char *find_closing_quote(const char *at, const char *limit, bool *has_pairs)
{
    for (; (at = find_either(at, limit, '"', '"')) < limit; at += 2) {
        if (at[1] != '"')
            return at;
        *has_pairs = true;
    }
    return NULL;
}

/* Returns where the cell that opens at `quote` stops, or NULL if the quote is a stray one. */
static inline const char *read_quoted(struct scan *scan, const char *quote, struct row *row,
                                      struct bytes *cell, bool *has_pairs)
{
    const char *close = find_closing_quote(quote + 1, scan->line_end, has_pairs);
    struct line last = {{scan->line_end, 0}, row->next};
    /* Programs that part cells with spaces, such as sha1sum, write one line a row. */
    if (!close && scan->format->separator != ' ') {
        size_t left_bytes = (size_t)(scan->end - scan->line_end);
        close = find_closing_quote(
            scan->line_end, scan->line_end + min_u64(left_bytes, ROW_MAX_QUOTED_BYTES), has_pairs);
        if (close)
            last = line_at(close, scan->end);
        else if (!scan->is_last && left_bytes < ROW_MAX_QUOTED_BYTES)
            row->next = NULL;
    }
    if (!close)
        return NULL;
    const char *stop = skip_padding(scan->format, close + 1);
    const char *line_end = last.content.data + last.content.size;
    if (stop != line_end && !is_separator(scan->format, *stop))
        return NULL;
    *cell = (struct bytes){quote + 1, (size_t)(close - quote - 1)};
    if (last.next != row->next)
        row->n_lines += line_count(*cell);
    scan->line_end = line_end;
    row->next = last.next;
    return stop;
}

__attribute__((noinline)) static struct bytes undouble_quotes(struct bytes cell,
                                                              struct buffer *scratch)
{
    scratch->size = 0;
    if (!buffer_reserve(scratch, cell.size))
        return cell;
    for (size_t i = 0; i < cell.size; i += cell.data[i] == '"' ? 2 : 1)
        scratch->data[scratch->size++] = cell.data[i];
    return buffer_bytes(scratch);
}

static inline bool is_wanted(const struct row_format *format, size_t column, struct bytes cell)
{
    if (format->name.size == 0)
        return column == format->column;
    cell = line_trim_wide(cell);
    return cell.size == format->name.size &&
           strncasecmp(cell.data, format->name.data, cell.size) == 0;
}

static inline void split(const struct row_format *format, const struct line *line, const char *end,
                         bool is_last, struct buffer *scratch, struct row *restrict out)
{
    struct bytes content = format->separator == ' ' ? line_trim(line->content) : line->content;
    struct scan scan = {format, content.data + content.size, end, is_last};

    *out = (struct row){.stray_column = SIZE_MAX, .next = line->next, .n_lines = 1};
    for (const char *start = content.data;;) {
        size_t column = out->n_cells++;
        const char *first = *start > ' ' ? start : skip_padding(format, start), *stop = NULL;
        struct bytes cell;
        bool has_pairs = false;
        if (*first == '"' && !(stop = read_quoted(&scan, first, out, &cell, &has_pairs))) {
            if (!out->next)
                return;
            out->stray_column = min_u64(out->stray_column, column);
        }
        bool is_quoted = stop != NULL;
        if (!is_quoted) {
            stop = find_separator(&scan, start, out);
            cell = (struct bytes){start, (size_t)(stop - start)};
        }
        if (is_quoted ? cell.size > 0 : first < stop) {
            out->n_used_cells = out->n_cells;
            out->n_filled_cells++;
        }
        if (is_wanted(format, column, cell)) {
            cell = is_quoted && has_pairs ? undouble_quotes(cell, scratch) : cell;
            out->cell.data = cell.data; /* as a whole, it would go through the stack and stall */
            out->column = column;
            out->cell.size = cell.size;
            out->is_quoted = is_quoted;
            out->n_matches++;
        }
        if (stop == scan.line_end)
            return;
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
