/* backlog.h: the lines that `add --print-new` is adding and has not yet printed.
 *
 * No later run will print them, so whatever stops this one must name them: a failed write, or
 * SIGINT, SIGTERM or SIGHUP. One thread makes these calls. */
#pragma once

#include "input/keyfile.h"

struct backlog;

/* Takes over the signals for good, so call it before any thread starts. `is_one_step` says that all
 * the input is added at once, rather than a batch at a time. */
enum status backlog_open(bool is_one_step, struct backlog **out);
void backlog_close(struct backlog *backlog); /* NULL is fine */

/* The batch is about to be added. Here and below, what it points to is borrowed until the next call
 * returns. Fails, and needs no backlog_settle(), if nobody reads the output any more. */
enum status backlog_expect(struct backlog *backlog, const struct key_batch *batch);

/* The batch was added. Prints its header and new lines. */
enum status backlog_print(struct backlog *backlog, const struct key_batch *batch);

/* Puts the lines not yet printed before the message of a failed `status`. */
enum status backlog_blame(const struct backlog *backlog, enum status status);

/* Nothing more will be printed of what was expected. Returns `status`, whose message a signal will
 * not cut off. */
enum status backlog_settle(struct backlog *backlog, enum status status);
