/* held_lines.h: headers and new lines that wait in a temporary file until they may be printed. */
#pragma once

#include "input/keyfile.h"

struct held_lines;

/* The file has no name, and is in the folder of `beside_path`. */
enum status held_lines_new(const char *beside_path, struct held_lines **out);
void held_lines_free(struct held_lines *held); /* NULL is fine */

/* Keeps the header, and the lines whose answer is set. */
enum status held_lines_put(struct held_lines *held, const struct key_batch *batch);

/* After the last put, gives them back in order, with their line numbers and without digests. *out
 * is NULL at the end, and stays valid through one more call. */
enum status held_lines_next(struct held_lines *held, const struct key_batch **out);
