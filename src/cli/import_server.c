/* import_server.c: passing RedisBloom's dumps on, a chunk at a time.
 *
 * Such a dump is no snapshot, so each filter is watched, and its last chunk goes on only if the
 * watch saw no write. At the end, a second listing and the headers show what came meanwhile. */
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/import.h"
#include "cli/progress.h"
#include "filter/foreign/imported.h"
#include "store/checksum.h"
#include "store/piece.h"

static const struct family {
    const char *type, *dump, *load;
} families[] = {{"MBbloom--", "BF.SCANDUMP", "BF.LOADCHUNK"},
                {"MBbloomCF", "CF.SCANDUMP", "CF.LOADCHUNK"}};

struct item {
    struct bytes name;
    const struct family *family; /* once it is copied; NULL if it was gone by then */
    uint64_t header_sum;
    struct item *next;
    char text[];
};

struct import {
    struct filterd_client *source, *target;
    bool replaces, is_listed;
    void *tree; /* owns the items */
    struct item *items, **end;
    uint64_t n_items, n_copied, copied_bytes;
    struct progress progress;
};

/* ---- Commands. A reply is valid until the next one to the same server. ---- */

enum { MAX_ARGS = 9 };

static enum status ask(struct filterd_client *client, const struct filterd_reply **reply,
                       const struct bytes args[MAX_ARGS + 1])
{
    const char *texts[MAX_ARGS];
    size_t sizes[MAX_ARGS], n_args = 0;
    for (; args[n_args].data; n_args++) {
        texts[n_args] = args[n_args].data;
        sizes[n_args] = args[n_args].size;
    }
    return (enum status)filterd_client_command(client, n_args, texts, sizes, reply);
}

#define ASK(client, reply, command, ...)                                                           \
    ask(client, reply, (struct bytes[MAX_ARGS + 1]){bytes_of(command), __VA_ARGS__})
#define NUMBER(value) number_in((char[24]){0}, value)

static struct bytes number_in(char *room, int64_t value)
{
    return (struct bytes){room, (size_t)snprintf(room, 24, "%" PRId64, value)};
}

static struct bytes text_of(const struct filterd_reply *reply)
{
    return reply->text ? (struct bytes){reply->text, reply->size} : bytes_of("");
}

static enum status check_array(enum status status, const struct filterd_reply *reply, size_t size)
{
    if (status == STATUS_OK && (reply->type != FILTERD_REPLY_ARRAY || reply->size != size))
        return fail_with(STATUS_DAMAGED, "the source does not answer as RedisBloom does");
    return status;
}

/* Moves *cursor on. After the last chunk it is 0, and the chunk empty. */
static enum status fetch_chunk(struct import *import, const struct item *item, int64_t *cursor,
                               struct bytes *chunk)
{
    const struct filterd_reply *reply;
    enum status status =
        ASK(import->source, &reply, item->family->dump, item->name, NUMBER(*cursor));
    if ((status = check_array(status, reply, 2)) != STATUS_OK)
        return status;
    *cursor = reply->items[0].integer;
    *chunk = text_of(&reply->items[1]);
    return STATUS_OK;
}

/* ---- Names ---- */

static int compare_items(const void *a, const void *b)
{
    struct bytes x = ((const struct item *)a)->name, y = ((const struct item *)b)->name;
    return x.size == y.size ? memcmp(x.data, y.data, x.size) : x.size < y.size ? -1 : 1;
}

/* SCAN may give a name twice. */
static enum status add_name(struct import *import, struct bytes name)
{
    struct item *item = calloc(1, sizeof *item + name.size), **kept = NULL;
    if (item) {
        item->name = (struct bytes){memcpy(item->text, name.data, name.size), name.size};
        kept = tsearch(item, &import->tree, compare_items);
    }
    if (kept && *kept == item) {
        *import->end = item;
        import->end = &item->next;
        import->n_items++;
    } else {
        free(item);
    }
    return kept ? STATUS_OK : fail_no_memory();
}

static enum status list_family(struct import *import, const struct family *family)
{
    char cursor[24] = "0";
    enum status status;
    do {
        const struct filterd_reply *reply;
        status = ASK(import->source, &reply, "SCAN", bytes_of(cursor), bytes_of("COUNT"),
                     NUMBER(1000), bytes_of("TYPE"), bytes_of(family->type));
        if ((status = check_array(status, reply, 2)) != STATUS_OK)
            return fail_with(status, "cannot list the source's filters: %s", status_message());
        snprintf(cursor, sizeof cursor, "%s", text_of(&reply->items[0]).data);
        const struct filterd_reply *names = &reply->items[1];
        for (size_t i = 0; status == STATUS_OK && names->items && i < names->size; i++)
            status = add_name(import, text_of(&names->items[i]));
    } while (status == STATUS_OK && strcmp(cursor, "0") != 0);
    return status;
}

static enum status list_filters(struct import *import)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && import->is_listed && i < COUNT_OF(families); i++)
        status = list_family(import, &families[i]);
    return status;
}

/* ---- What would be left behind ---- */

static enum status select_database(struct import *import, int64_t number)
{
    enum status status = ASK(import->source, NULL, "SELECT", NUMBER(number));
    return status == STATUS_OK ? status
                               : fail_with(status, "cannot read database %" PRId64 ": %s", number,
                                           status_message());
}

/* Comes before any name is added. It leaves the source in any database. */
static enum status check_other_databases(struct import *import)
{
    const struct filterd_reply *reply;
    enum status status = ASK(import->source, &reply, "INFO", {0});
    if (status != STATUS_OK)
        return fail_with(status, "cannot list the source's databases: %s", status_message());
    char *info = strdup(text_of(reply).data);
    if (!info)
        return fail_no_memory();
    if (strstr(info, "\ncluster_enabled:1"))
        log_warning("the source is one node of a cluster: import from each of its primaries");
    for (char *at = info; status == STATUS_OK && (at = strstr(at, "\ndb"));) {
        int64_t number = strtoll(at + strlen("\ndb"), &at, 10);
        if (number != 0 && (status = select_database(import, number)) == STATUS_OK)
            status = list_filters(import);
        if (import->items)
            status = fail_with(STATUS_INVALID,
                               "the source has filters in database %" PRId64
                               ", and filterd has one database: say which to copy with --from-db",
                               number);
    }
    free(info);
    return status;
}

static enum status warn_of_other_keys(struct import *import)
{
    const struct filterd_reply *reply;
    enum status status = ASK(import->source, &reply, "DBSIZE", {0});
    if (status == STATUS_OK && reply->integer > (int64_t)import->n_items)
        log_warning("keys that are not RedisBloom's Bloom or cuckoo filters stay behind: %" PRIu64,
                    (uint64_t)reply->integer - import->n_items);
    return status;
}

/* ---- One filter ---- */

static enum status fail_changed(const char *when)
{
    return fail_with(STATUS_BUSY, "it %s: stop its writers, and import again with --force", when);
}

/* Ends the watch. *expires_at_ms is by this machine's clock, or 0 for never. */
static enum status check_unchanged(struct import *import, const struct item *item,
                                   int64_t *expires_at_ms)
{
    const struct filterd_reply *reply = NULL;
    enum status status = ASK(import->source, NULL, "MULTI", {0});
    if (status == STATUS_OK)
        status = ASK(import->source, NULL, "PTTL", item->name);
    if (status == STATUS_OK)
        status = ASK(import->source, &reply, "EXEC", {0});
    if (status != STATUS_OK)
        return status;
    if (reply->type == FILTERD_REPLY_NULL)
        return fail_changed("changed during the copy");
    if ((status = check_array(status, reply, 1)) == STATUS_OK && reply->items[0].integer != -1)
        *expires_at_ms = clock_unix_ms() + reply->items[0].integer;
    return status;
}

static enum status load_chunk(struct import *import, const struct item *item, int64_t cursor,
                              struct bytes chunk)
{
    import->copied_bytes += chunk.size;
    progress_show(&import->progress, import->copied_bytes, 0, 0);
    return ASK(import->target, NULL, import->replaces ? "FD.RESTORE" : item->family->load,
               item->name, NUMBER(cursor), chunk);
}

static enum status copy_chunks(struct import *import, const struct item *item, struct bytes chunk,
                               int64_t *expires_at_ms)
{
    struct filter *outline;
    enum status status = imported_new_redisbloom(chunk, piece_no_tables, &outline);
    if (status != STATUS_OK)
        return status == STATUS_UNSUPPORTED
                   ? fail_with(status, "the source is not RedisBloom 2.2.11 or newer")
                   : status;
    uint64_t table_bytes;
    imported_table(outline, &table_bytes);
    filter_free(outline);
    int64_t cursor = 1;
    while (status == STATUS_OK && cursor > 0 && (uint64_t)cursor <= table_bytes)
        if ((status = load_chunk(import, item, cursor, chunk)) == STATUS_OK)
            status = fetch_chunk(import, item, &cursor, &chunk);

    struct buffer last = {0};
    if (status == STATUS_OK && buffer_reserve(&last, chunk.size + 1))
        buffer_append(&last, chunk.data, chunk.size);
    if (status == STATUS_OK)
        status = last.failed ? STATUS_NO_MEMORY : check_unchanged(import, item, expires_at_ms);
    if (status == STATUS_OK)
        status = load_chunk(import, item, cursor, buffer_bytes(&last));
    buffer_free(&last);
    return status;
}

static int64_t field_of(const struct filterd_reply *info, const char *name)
{
    const struct filterd_reply *field = filterd_reply_field(info, name);
    return field ? field->integer : -1;
}

/* RedisBloom gives no dump of a cuckoo filter that has no items. */
static enum status copy_empty(struct import *import, const struct item *item,
                              int64_t *expires_at_ms)
{
    const struct filterd_reply *info;
    enum status status = ASK(import->source, &info, "CF.INFO", item->name);
    if (status != STATUS_OK)
        return status;
    int64_t bucket_size = field_of(info, "Bucket size"), n_moves = field_of(info, "Max iterations");
    int64_t expansion = field_of(info, "Expansion rate"), capacity;
    (void)__builtin_mul_overflow(field_of(info, "Number of buckets"), bucket_size, &capacity);
    status = check_unchanged(import, item, expires_at_ms);
    if (status == STATUS_OK && import->replaces)
        status = ASK(import->target, NULL, "DEL", item->name);
    if (status == STATUS_OK)
        status = ASK(import->target, NULL, "CF.RESERVE", item->name, NUMBER(capacity),
                     bytes_of("BUCKETSIZE"), NUMBER(bucket_size), bytes_of("MAXITERATIONS"),
                     NUMBER(n_moves), bytes_of("EXPANSION"), NUMBER(expansion));
    return status;
}

/* Leaves item->family NULL if the name means nothing. */
static enum status fetch_header(struct import *import, struct item *item, struct bytes *header)
{
    const struct filterd_reply *reply;
    enum status status = ASK(import->source, &reply, "TYPE", item->name);
    item->family = NULL;
    if (status != STATUS_OK || bytes_is_word(text_of(reply), "none"))
        return status;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (bytes_is_word(text_of(reply), families[i].type))
            item->family = &families[i];
    if (!item->family)
        return fail_with(STATUS_WRONG_KIND, "it is not a Bloom or cuckoo filter");
    if ((status = fetch_chunk(import, item, &(int64_t){0}, header)) == STATUS_OK)
        item->header_sum = checksum(header->data, header->size, 0);
    return status;
}

static enum status copy_filter(struct import *import, struct item *item)
{
    struct bytes header;
    enum status status = ASK(import->source, NULL, "WATCH", item->name);
    if (status == STATUS_OK)
        status = fetch_header(import, item, &header);
    if (status != STATUS_OK)
        return status;
    if (!item->family) /* it may have expired since it was listed */
        return import->is_listed ? ASK(import->source, NULL, "UNWATCH", {0})
                                 : fail_with(STATUS_NOT_FOUND, "the source has no such filter");
    int64_t expires_at_ms = 0;
    status = header.size ? copy_chunks(import, item, header, &expires_at_ms)
                         : copy_empty(import, item, &expires_at_ms);
    if (status == STATUS_EXISTS)
        return fail_with(status, "the server has a filter of that name: --force replaces it");
    if (status == STATUS_OK && expires_at_ms != 0)
        status = ASK(import->target, NULL, "PEXPIRE", item->name,
                     NUMBER(expires_at_ms - clock_unix_ms()));
    import->n_copied += status == STATUS_OK;
    return status;
}

static enum status check_again(struct import *import, struct item *item)
{
    const char *when = item->family ? "changed after its copy" : "was made during the import";
    uint64_t copied_sum = item->header_sum;
    enum status status = fetch_header(import, item, &(struct bytes){0});
    return status == STATUS_OK && item->header_sum != copied_sum ? fail_changed(when) : status;
}

static enum status for_each_item(struct import *import,
                                 enum status (*visit)(struct import *, struct item *))
{
    for (struct item *item = import->items; item; item = item->next) {
        enum status status = visit(import, item);
        if (status != STATUS_OK)
            return fail_with(status, "cannot import %s (%" PRIu64 " copied so far): %s",
                             text_quote(item->name).text, import->n_copied, status_message());
    }
    return STATUS_OK;
}

enum status import_from_server(struct filterd_client *source, struct filterd_client *target,
                               const struct text_list *names, int64_t database, bool replaces)
{
    struct import import = {source,
                            target,
                            replaces,
                            .is_listed = names->n_items == 0,
                            .end = &import.items,
                            .progress = progress_start("importing")};
    enum status status =
        import.is_listed && database < 0 ? check_other_databases(&import) : STATUS_OK;
    database = database < 0 ? 0 : database;
    if (status == STATUS_OK)
        status = select_database(&import, database);
    for (size_t i = 0; status == STATUS_OK && i < names->n_items; i++)
        status = add_name(&import, bytes_of(names->items[i]));
    if (status == STATUS_OK)
        status = list_filters(&import);
    if (status == STATUS_OK && !import.items)
        status =
            fail_with(STATUS_NOT_FOUND, "the source has no filter in database %" PRId64, database);
    if (status == STATUS_OK && import.is_listed)
        status = warn_of_other_keys(&import);
    if (status == STATUS_OK)
        status = for_each_item(&import, copy_filter);
    if (status == STATUS_OK)
        status = list_filters(&import);
    if (status == STATUS_OK)
        status = for_each_item(&import, check_again);
    progress_end(&import.progress);
    if (status == STATUS_OK)
        log_info("imported %" PRIu64 " filter%s: %s", import.n_copied,
                 import.n_copied == 1 ? "" : "s", text_size(import.copied_bytes).text);
    tdestroy(import.tree, free);
    return status;
}
