/* listing.c: KEYS, SCAN and DBSIZE. */
#include "server/commands/listing.h"

#include "server/commands/call.h"
#include "server/commands/glob.h"

enum { SCAN_STEP = 128, SCAN_DEFAULT_COUNT = 10 };

const char *listing_type_name(enum filter_kind kind)
{
    switch (kind) {
    case FILTER_BLOOM:
        return "MBbloom--";
    case FILTER_CUCKOO:
        return "MBbloomCF";
    case FILTER_STATIC: /* RedisBloom has no such type */
        break;
    }
    return filter_kind_name(kind);
}

/* The name's bytes follow it. */
struct copied_name {
    uint64_t place;
    uint32_t size;
    enum filter_kind kind;
};

static void copy_name(void *context, struct bytes name, struct entry *entry)
{
    struct catalog_copy *copy = context;
    struct copied_name copied = {entry_scan_place(entry), (uint32_t)name.size, entry_kind(entry)};
    char *to = buffer_extend(&copy->records, sizeof copied + name.size);
    if (to)
        memcpy(mempcpy(to, &copied, sizeof copied), name.data, name.size);
    copy->n_names++;
}

void catalog_copy_take(struct catalog_copy *copy, struct call *call)
{
    engine_each(&call->access, copy_name, copy);
}

struct listing {
    struct bytes pattern;
    const struct bytes *type; /* NULL for any */
    uint64_t cursor, n_to_visit;
    struct resp_writer matches; /* the items of an array */
    size_t n_matches;
};

static void match_copied(struct listing *listing, const struct buffer *records, uint64_t cursor)
{
    for (size_t at = 0; at < records->size;) {
        struct copied_name copied;
        memcpy(&copied, records->data + at, sizeof copied);
        struct bytes name = {records->data + at + sizeof copied, copied.size};
        at += sizeof copied + name.size;
        if (copied.place >= cursor &&
            (!listing->type || bytes_is_word(*listing->type, listing_type_name(copied.kind))) &&
            glob_matches(listing->pattern, name)) {
            resp_bulk(&listing->matches, name);
            listing->n_matches++;
        }
    }
}

/* A few at a time, so that they are matched with the catalog unlocked. */
static void match_live(struct listing *listing, struct call *call)
{
    struct catalog_copy some = {.records = call_buffer(call)};
    do {
        uint64_t step = min_u64(listing->n_to_visit, SCAN_STEP);
        listing->n_to_visit -= step;
        some.records.size = 0;
        listing->cursor = engine_scan(&call->access, listing->cursor, step, copy_name, &some);
        listing->matches.out->failed |= some.records.failed;
        match_copied(listing, &some.records, 0);
    } while (listing->cursor != 0 && listing->n_to_visit > 0 && !listing->matches.out->failed);
    buffer_free(&some.records);
}

static void reply_listing(struct call *call, struct listing listing, bool with_cursor)
{
    enum status status = glob_check(listing.pattern);
    if (status != STATUS_OK) {
        reply_failure(call, status);
        return;
    }
    struct buffer names = call_buffer(call);
    listing.matches = (struct resp_writer){&names, call->reply.version};
    if (call->catalog) { /* COUNT is only a hint */
        match_copied(&listing, &call->catalog->records, listing.cursor);
        listing.cursor = 0;
    } else {
        match_live(&listing, call);
    }

    if (call_buffer_is_whole(call, &names)) {
        if (with_cursor) {
            resp_array(&call->reply, 2);
            reply_text(call, text_decimal(listing.cursor).text);
        }
        resp_array(&call->reply, listing.n_matches);
        buffer_append(call->reply.out, names.data, names.size);
    }
    buffer_free(&names);
}

void listing_run_keys(struct call *call)
{
    reply_listing(call, (struct listing){.pattern = call->args[1], .n_to_visit = UINT64_MAX},
                  false);
}

static bool take_scan_option(struct listing *listing, const struct bytes *option)
{
    if (bytes_is_word(*option, "MATCH"))
        listing->pattern = option[1];
    else if (bytes_is_word(*option, "TYPE"))
        listing->type = &option[1];
    else
        return bytes_is_word(*option, "COUNT") && text_to_u64(option[1], &listing->n_to_visit) &&
               listing->n_to_visit > 0;
    return true;
}

void listing_run_scan(struct call *call)
{
    struct listing listing = {.pattern = bytes_of("*"), .n_to_visit = SCAN_DEFAULT_COUNT};
    if (!text_to_u64(call->args[1], &listing.cursor)) {
        resp_error(&call->reply, "ERR invalid cursor");
        return;
    }
    for (size_t i = 2; i < call->n_args; i += 2) {
        if (i + 1 == call->n_args || !take_scan_option(&listing, &call->args[i])) {
            reply_syntax_error(call);
            return;
        }
    }
    reply_listing(call, listing, true);
}

void listing_run_dbsize(struct call *call)
{
    reply_count(call, call->catalog ? call->catalog->n_names : engine_count(&call->access));
}
