/* line_output.h: printing the input lines that a filter's answers pick. Nothing is buffered. */
#pragma once

#include "input/keyfile.h"

enum status line_output_header(const struct key_batch *batch);

/* Prints the lines whose answer is `wanted`. */
enum status line_output_print(const struct key_batch *batch, bool wanted);

/* Prints the lines whose answer is set, in writes that the output takes whole, so that several
 * processes can share it. Keeps *n_done at the first key whose line is still to print. */
enum status line_output_share(const struct key_batch *batch, _Atomic size_t *n_done);

struct output {
    int fd;
    const char *name;
};

#define OUTPUT_STANDARD ((struct output){1, "standard output"})

/* Prints those of these records whose answer is set, from where they lie. */
enum status line_output_records(struct output output, const struct key_batch *batch, size_t first,
                                size_t n_records);

/* Fails if nobody reads the output any more. */
enum status line_output_check(void);
