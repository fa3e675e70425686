/* row.c: RFC 4180's quoting, cell by cell.
 *
 * libcsv cannot do this job: at a stray quote it either gives up without saying in which cell, or
 * runs the cell on into the rows below. */
#include "input/row.h"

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

static inline const char *find_separator(const struct scan *scan, const char *at)
{
    if (scan->format->separator == ' ') {
        while (at < scan->line_end && !line_is_space(*at))
            at++;
        return at;
    }
    const char *found = memchr(at, scan->format->separator, (size_t)(scan->line_end - at));
    return found ? found : scan->line_end;
}

static inline const char *find_closing_quote(const char *at, const char *limit, bool *has_pairs)
{
    for (; at < limit && (at = memchr(at, '"', (size_t)(limit - at))); at += 2) {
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

static struct bytes undouble_quotes(struct bytes cell, struct buffer *scratch)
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

void row_split(const struct row_format *format, const struct line *line, const char *end,
               bool is_last, struct buffer *scratch, struct row *out)
{
    struct bytes content = format->separator == ' ' ? line_trim(line->content) : line->content;
    struct scan scan = {format, content.data + content.size, end, is_last};
    bool may_hold_return = memchr(content.data, '\r', content.size);
    *out = (struct row){.stray_column = SIZE_MAX, .next = line->next, .n_lines = 1};
    for (const char *start = content.data;;) {
        size_t column = out->n_cells++;
        const char *first = skip_padding(format, start), *stop = NULL;
        struct bytes cell;
        bool has_pairs = false;
        if (*first == '"' && !(stop = read_quoted(&scan, first, out, &cell, &has_pairs))) {
            if (!out->next)
                return;
            out->stray_column = min_u64(out->stray_column, column);
        }
        bool is_quoted = stop != NULL;
        if (!is_quoted) {
            stop = find_separator(&scan, start);
            cell = (struct bytes){start, (size_t)(stop - start)};
            if (may_hold_return || out->n_lines > 1)
                out->has_return |= memchr(cell.data, '\r', cell.size) != NULL;
        }
        if (is_quoted ? cell.size > 0 : first < stop)
            out->n_used_cells = out->n_cells;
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
