/* unprinted.h: the lines that `add --print-new` is adding and has not yet printed.
 *
 * No later run will print them, so whatever stops this one must name them: a failed write, or
 * SIGINT, SIGTERM or SIGHUP. One thread makes these calls. */
#pragma once

#include "input/keyfile.h"

struct unprinted;

/* Takes over the signals for good, so call it before any thread starts. `is_one_step` says that all
 * the input is added at once, rather than a batch at a time. */
enum status unprinted_open(bool is_one_step, struct unprinted **out);
void unprinted_close(struct unprinted *unprinted); /* NULL is fine */

/* The batch is about to be added. Here and below, what it points to is borrowed until the next call
 * returns. Fails, and needs no unprinted_settle(), if nobody reads the output any more. */
enum status unprinted_expect(struct unprinted *unprinted, const struct key_batch *batch);

/* The batch was added. Prints its header and new lines. */
enum status unprinted_print(struct unprinted *unprinted, const struct key_batch *batch);

/* Puts the lines not yet printed before the message of a failed `status`. */
enum status unprinted_blame(const struct unprinted *unprinted, enum status status);

/* Nothing more will be printed of what was expected. Returns `status`, whose message a signal will
 * not cut off. */
enum status unprinted_settle(struct unprinted *unprinted, enum status status);
