/* line_output.h: printing the input lines that a filter's answers pick. */
#pragma once

#include "input/keyfile.h"

/* Prints, and flushes, the lines of the first `n_keys` keys whose answer is `wanted`. With
 * `is_shared`, each write is whole lines that a pipe takes in one piece, so that several processes
 * can print to it. */
enum status line_output_print(const struct key_batch *batch, size_t n_keys, bool wanted,
                              bool is_shared);
