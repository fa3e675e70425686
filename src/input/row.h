/* row.h: splitting one row of a table into cells, to find the one that is wanted. */
#pragma once

#include "base/buffer.h"
#include "input/line.h"

enum {
    ROW_MAX_QUOTED_BYTES = 16 * MiB, /* for a cell of several lines */
    ROW_PADDING_BYTES = 16,          /* that may be read past the text */
};

struct row_format {
    char separator;    /* a space stands for any run of spaces and tabs */
    bool keeps_spaces; /* so a quote after a space opens no cell */
    size_t column;     /* the wanted cell, from 0; or */
    struct bytes name; /* if not empty, the cell that holds this, in any letter case */
};

struct row {
    struct bytes cell; /* valid until the next use of `scratch` */
    size_t column;
    size_t n_matches; /* how many cells were the wanted one */
    size_t n_cells;
    size_t n_used_cells; /* up to the last that is not empty */
    size_t n_filled_cells;
    /* The first cell that opens with a quote but is not enclosed by one, or SIZE_MAX. Such a cell
     * ends at the next separator. */
    size_t stray_column;
    bool is_quoted;   /* the wanted cell */
    bool has_return;  /* outside quotes */
    const char *next; /* just past the row; NULL if it takes more text to tell */
    size_t n_lines;
};

/* For row_split() alone. */
struct row row_split_any(const struct row_format *format, struct line line, const char *end,
                         bool is_last, struct buffer *scratch);

typedef uint64_t row_mask __attribute__((vector_size(ROW_PADDING_BYTES)));

/* The first byte for which a comparison held, or ROW_PADDING_BYTES. */
static inline size_t row_first_set(row_mask found)
{
    if (!(found[0] | found[1]))
        return ROW_PADDING_BYTES;
    return found[0] ? __builtin_ctzll(found[0]) / 8 : 8 + __builtin_ctzll(found[1]) / 8;
}

/* The first of two bytes, or `limit`. Most cells end sooner than a call to memchr() would. */
static inline const char *row_find_either(const char *at, const char *limit, char one, char other)
{
    for (; at < limit; at += ROW_PADDING_BYTES) {
        char text __attribute__((vector_size(ROW_PADDING_BYTES)));
        memcpy(&text, at, sizeof text);
        size_t first = row_first_set((row_mask)((text == one) | (text == other)));
        if (first < ROW_PADDING_BYTES) {
            at += first;
            break;
        }
    }
    return at < limit ? at : limit;
}

static inline void row_add_cell(struct row *row, struct bytes cell, bool is_quoted, bool is_filled,
                                bool is_wanted)
{
    if (is_wanted) {
        row->cell = cell;
        row->column = row->n_cells - 1;
        row->is_quoted = is_quoted;
        row->n_matches++;
    }
    if (is_filled) {
        row->n_used_cells = row->n_cells;
        row->n_filled_cells++;
    }
}

/* Gives up on a cell that is anything more than bare text, or text between two quotes. */
__attribute__((always_inline)) static inline bool
row_split_in_place(const struct row_format *format, struct bytes line, struct row *row)
{
    char separator = format->separator;
    for (const char *start = line.data, *end = start + line.size, *stop;; start = stop + 1) {
        bool is_quoted = *start == '"';
        struct bytes cell;
        if (is_quoted) {
            const char *quote = row_find_either(start + 1, end, '"', '"');
            cell = (struct bytes){start + 1, (size_t)(quote - start - 1)};
            stop = quote + 1;
        } else {
            stop = row_find_either(start, end, separator, '\r');
            cell = (struct bytes){start, (size_t)(stop - start)};
            if (line_is_space(*start) && cell.size > 0)
                return false;
        }
        bool is_wanted = row->n_cells++ == format->column;
        row_add_cell(row, cell, is_quoted, cell.size > 0, is_wanted);
        if (stop >= end || *stop != separator)
            return stop == end;
    }
}

/* Splits the row that starts with `line`. It may run on to `end`, which `is_last` or not. */
__attribute__((always_inline)) static inline void row_split(const struct row_format *format,
                                                            const struct line *line,
                                                            const char *end, bool is_last,
                                                            struct buffer *scratch, struct row *out)
{
    *out = (struct row){.stray_column = SIZE_MAX, .next = line->next, .n_lines = 1};
    if (format->separator == ' ' || format->name.size > 0 ||
        !row_split_in_place(format, line->content, out)) {
        struct row row = row_split_any(format, *line, end, is_last, scratch);
        *out = row;
    }
}
