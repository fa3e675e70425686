/* layout.h: what the first lines of a file say about where its keys are. */
#pragma once

#include "input/keyfile.h"
#include "input/row.h"

/* Those that are recognised without --separator. */
#define LAYOUT_SEPARATORS ",;\t|"

struct layout {
    bool is_table;
    struct row_format row_format;
    size_t n_header_cells;    /* 0 without a header */
    bool separator_is_unseen; /* the first row has one cell, so the separator may be wrong */
    bool separator_is_given;
    size_t header_bytes; /* with the title above it */
    size_t n_header_lines, n_title_lines;
};

/* Refuses what is not lines of text. `head` is the file's first whole lines, at least one. */
enum status layout_check_text(struct bytes head);

/* *is_found stays false if it takes more lines than `head`, which `is_all` of the file or not. */
enum status layout_find(const struct keyfile_options *options, struct bytes head, bool is_all,
                        struct layout *out, bool *is_found);
