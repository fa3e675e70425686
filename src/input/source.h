/* source.h: the texts in one input, with all packing undone: one, or one for each member. */
#pragma once

#include "base/buffer.h"
#include "input/stream.h"

/* Set the first three fields and zero the rest. */
struct source {
    const char *path;
    int stop_fd;       /* see stream_push_file() */
    bool holds_ranges; /* of Pwned Passwords: a directory is read, and none may be missing */

    struct stream *text; /* the top of the stack; NULL before the first and after the last */
    uint8_t *ranges_seen;
};

enum status source_next_text(struct source *source);
void source_close(struct source *source);

const char *source_path_name(const char *path); /* for messages */

/* What the stack of streams says about the text at hand. */
struct source_state {
    const char *own_name;    /* the member's, or the path */
    const char *compression; /* the outermost, or NULL */
    bool is_compressed, is_heavy;
    uint64_t stored_bytes;
};

struct source_state source_state(const struct source *source);

/* Appends the input's name and its members' as a string, for messages. */
void source_name(const struct source *source, struct buffer *out);
