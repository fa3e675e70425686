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

/* Splits the row that starts with `line`. It may run on to `end`, which `is_last` or not. */
void row_split(const struct row_format *format, const struct line *line, const char *end,
               bool is_last, struct buffer *scratch, struct row *out);
