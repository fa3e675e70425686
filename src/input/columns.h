/* columns.h: what the start of a file says about where its keys are. */
#pragma once

#include "input/keyfile.h"
#include "input/ranges.h"
#include "input/row.h"

/* Those that are recognised without --separator. */
#define COLUMNS_SEPARATORS ",;\t|"

struct file_head {
    const char *name;
    struct bytes text; /* the first whole lines */
    bool is_all;
};

struct columns {
    bool needs_more_lines; /* than the head has, to be known */
    enum trimming trimming;
    size_t header_start, header_end; /* in the head; rows begin at the end */
    size_t n_header_lines;           /* with all above it */
    size_t n_skipped[N_SKIPS];       /* above it */

    /* csv */
    struct row_format row_format;
    size_t n_columns;         /* in the header, or else the first row */
    bool has_comments;        /* above the header, so later ones are no surprise */
    bool separator_is_unseen; /* the first row has one cell, so the separator may be wrong */

    /* hibp */
    char range[RANGE_DIGITS + 1]; /* empty if the file's name is not a range's */

    /* fasta */
    char header_mark; /* > or, for FASTQ, @ */
};

/* Finds a table's separator and header. */
enum status columns_find_table(const struct keyfile_options *options, const struct file_head *head,
                               struct columns *out);

/* Fails if a row that gave one cell has another separator than the one in use. */
enum status columns_check_lone_cell(struct bytes line);
