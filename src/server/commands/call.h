/* call.h: what handlers share: common replies, scratch memory, and the way to a call's filter. */
#pragma once

#include "engine/info.h"
#include "server/commands/families.h"

/* ---- Replies ---- */

void reply_text(struct call *call, const char *text);                    /* a bulk string */
void reply_field(struct call *call, const char *name, const char *text); /* two, for a map */
void reply_count(struct call *call, uint64_t count);
void reply_syntax_error(struct call *call);
void reply_not_an_integer(struct call *call);

/* status_message() after the status's error code. */
void reply_failure(struct call *call, enum status status);
void reply_ok_or_failure(struct call *call, enum status status);

/* The same, but in RedisBloom's words for a missing filter or one of the other kind. */
void reply_redisbloom_failure(struct call *call, enum status status);

/* ---- Memory ---- */

/* Empty, and charged to the budget of requests and replies. */
struct buffer call_buffer(const struct call *call);

/* Whether all that was appended to a call_buffer() fitted. If not, this has replied. */
bool call_buffer_is_whole(struct call *call, const struct buffer *buffer);

/* Replies with the lines of text in a call_buffer(), and frees it. */
void reply_report(struct call *call, struct buffer *lines);

/* Room for answers, which takes no allocation when they are few. It must stay in place. */
struct scratch {
    uint8_t *data;
    struct buffer large;
    uint8_t small[256];
};

/* If there is no room, this has replied, and there is nothing to free. */
bool scratch_take(struct scratch *scratch, struct call *call, size_t size_bytes);
void scratch_free(struct scratch *scratch);

/* ---- The filter that the first argument names ---- */

struct target {
    const enum filter_kind *kind;     /* NULL if either will do */
    const struct filter_spec *create; /* for a name that means nothing yet, or NULL */
};

extern const struct target any_target, bloom_target, cuckoo_target;

/* On STATUS_OK the caller releases *out. */
enum status call_open(struct call *call, struct target target, struct entry **out);

/* Runs `write` on the filter, and again on its successor if it is replaced meanwhile. */
enum status call_write(struct call *call, struct target target,
                       enum status (*write)(struct access *, struct entry *, void *context),
                       void *context);

/* Adds or deletes. */
struct key_write {
    struct keys keys;
    bool deletes;
    enum add_mode mode; /* for adds */
    uint8_t *answers;   /* a bitmap, valid for the first n_applied keys */
    size_t n_applied;
};

enum status call_write_keys(struct call *call, struct target target, struct key_write *change);

/* As entry_info(). */
enum status call_info(struct call *call, struct target target, struct entry_info *out,
                      struct layer *layers);

/* The arguments from `first` on, as keys in text form. */
struct keys call_items(const struct call *call, size_t first);
