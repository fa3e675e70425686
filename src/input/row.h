/* row.h: splitting one row of a table into cells, to find the one that is wanted. */
#pragma once

#include <csv.h>

#include "base/buffer.h"
#include "input/line.h"

#define NO_QUOTING_ADVICE " (if quotes are plain text here, pipe the column in with cut)"

struct row_format {
    char separator;
    bool trims;       /* spaces around an unquoted cell are not part of it */
    size_t column;    /* the wanted cell, from 0; or */
    const char *name; /* if not NULL, the cell that holds this, in any letter case */
};

struct row {
    struct bytes cell; /* valid until the splitter's next use */
    size_t column;
    size_t n_matches; /* how many cells were the wanted one */
    size_t n_cells;
    size_t n_used_cells; /* up to the last that is not empty */
    const char *next;    /* just past the row; NULL if the text ends inside quotes */
    size_t n_lines;
};

/* All zeros is ready for use. */
struct row_splitter {
    struct csv_parser csv;
    struct buffer cell;
};

/* Splits the row that starts with `line` and may run on to `end`. */
enum status row_split(struct row_splitter *splitter, const struct row_format *format,
                      const struct line *line, const char *end, struct row *out);
void row_splitter_free(struct row_splitter *splitter);
