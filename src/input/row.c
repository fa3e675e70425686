/* row.c: libcsv reads every row in which quoting matters. It takes a byte at a time, so rows whose
 * cells can be used where they lie are split with memchr() instead. */
#include "input/row.h"

enum { CSV_GROWTH_BYTES = 64 * KiB };

/* Returns whether this is the wanted cell. */
static inline bool take_cell(const struct row_format *format, struct row *row, struct bytes cell)
{
    size_t column = row->n_cells++;
    if (cell.size > 0)
        row->n_used_cells = row->n_cells;
    if (format->name ? !bytes_is_word(line_trim(cell), format->name) : column != format->column)
        return false;
    row->cell.data = cell.data; /* as a whole, it would go through the stack and stall the load */
    row->column = column;
    row->cell.size = cell.size;
    row->n_matches++;
    return true;
}

/* Gives up on a quoted cell that is anything more than text between two quotes, and on a carriage
 * return, which may hide further rows. */
static bool split_in_place(const struct row_format *format, struct bytes line, struct row *row)
{
    if (memchr(line.data, '\r', line.size))
        return false;
    const char *end = line.data + line.size;
    for (const char *start = line.data;;) {
        const char *stop;
        struct bytes cell;
        if (*start == '"') {
            const char *quote = memchr(start + 1, '"', (size_t)(end - start - 1));
            if (!quote || (quote + 1 < end && quote[1] != format->separator))
                return false;
            cell = (struct bytes){start + 1, (size_t)(quote - start - 1)};
            stop = quote + 1;
        } else {
            stop = memchr(start, format->separator, (size_t)(end - start));
            stop = stop ? stop : end;
            cell = (struct bytes){start, (size_t)(stop - start)};
            struct bytes trimmed = line_trim(cell);
            if (trimmed.size > 0 && trimmed.data[0] == '"' && format->trims)
                return false;
            cell = format->trims ? trimmed : cell;
        }
        take_cell(format, row, cell);
        if (stop == end)
            return true;
        start = stop + 1;
    }
}

struct csv_context {
    const struct row_format *format;
    struct row *row;
    struct buffer *cell;
    bool row_ended, hides_rows;
};

static void on_csv_cell(void *data, size_t size, void *argument)
{
    struct csv_context *context = argument;
    char separator = context->format->separator;
    /* Lists with other separators than CSV's often have no quoting, and a quote is text in them. */
    context->hides_rows |= separator != ',' && separator != ';' && size > 0 &&
                           memchr(data, '\n', size) && memchr(data, separator, size);
    if (take_cell(context->format, context->row, (struct bytes){data, size})) {
        context->cell->size = 0;
        buffer_append(context->cell, data, size);
        context->row->cell = buffer_bytes(context->cell);
    }
}

static void on_csv_row(int terminator, void *argument)
{
    (void)terminator;
    ((struct csv_context *)argument)->row_ended = true;
}

static int is_never_space(unsigned char c)
{
    (void)c;
    return 0;
}

static enum status feed_csv(struct csv_parser *csv, struct csv_context *context, const char *start,
                            const char *end)
{
    size_t size = (size_t)(end - start);
    if (csv_parse(csv, start, size, on_csv_cell, on_csv_row, context) == size)
        return context->cell->failed ? fail_no_memory() : STATUS_OK;
    if (csv_error(csv) != CSV_EPARSE)
        return fail_no_memory();
    return fail_with(STATUS_INVALID, "bad quoting: quotes must enclose a whole cell, and one "
                                     "inside it is doubled" NO_QUOTING_ADVICE);
}

/* Strict, because a lenient libcsv runs a badly quoted cell on into the lines after it. */
static enum status split_with_libcsv(struct row_splitter *splitter, const struct row_format *format,
                                     struct line line, const char *end, struct row *row)
{
    struct csv_parser *csv = &splitter->csv;
    if (csv_get_buffer_size(csv) == 0) {
        csv_init(csv, CSV_STRICT);
        csv_set_blk_size(csv, CSV_GROWTH_BYTES);
    }
    csv_set_delim(csv, (unsigned char)format->separator);
    csv_set_space_func(csv, format->trims ? NULL : is_never_space);

    struct csv_context context = {.format = format, .row = row, .cell = &splitter->cell};
    enum status status;
    for (const char *start = line.content.data;; line = line_at(start, end)) {
        const char *content_end = line.content.data + line.content.size;
        row->n_lines++;
        status = feed_csv(csv, &context, start, content_end);
        if (status == STATUS_OK && context.row_ended)
            status = fail_with(STATUS_INVALID, "a carriage return stands outside quotes: %s",
                               LINE_MIXED_ENDS_ADVICE);
        if (status == STATUS_OK)
            status = feed_csv(csv, &context, content_end, line.next);
        start = line.next;
        if (status != STATUS_OK || context.row_ended || start == end)
            break;
    }
    if (status == STATUS_OK && context.hides_rows)
        status =
            fail_with(STATUS_INVALID, "a quoted cell seems to hold further rows" NO_QUOTING_ADVICE);
    row->next = context.row_ended ? line.next : NULL;
    csv_fini(csv, NULL, NULL, NULL);
    return status;
}

enum status row_split(struct row_splitter *splitter, const struct row_format *format,
                      const struct line *line, const char *end, struct row *out)
{
    *out = (struct row){.next = line->next, .n_lines = 1};
    if (split_in_place(format, line->content, out))
        return STATUS_OK;
    *out = (struct row){0};
    return split_with_libcsv(splitter, format, *line, end, out);
}

void row_splitter_free(struct row_splitter *splitter)
{
    if (csv_get_buffer_size(&splitter->csv) > 0)
        csv_free(&splitter->csv);
    buffer_free(&splitter->cell);
}
