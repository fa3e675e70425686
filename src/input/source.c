/* source.c: stacking streams by what their first bytes say, never by a file's name. */
#include "input/source.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/bitmap.h"
#include "base/text.h"
#include "input/decoders.h"
#include "input/ranges.h"
#include "input/unpack.h"

enum {
    MAX_STREAMS = 10, /* a file can unpack to itself */
    DECODERS_HEAD_BYTES = 4,
    UNPACK_HEAD_BYTES = 512,
};

/* No mark holds a line end, so a short first line need not wait for more. */
static enum status read_head(struct stream *stream, size_t most_bytes, struct bytes *head)
{
    for (;;) {
        *head = stream_ahead(stream);
        head->size = min_u64(head->size, most_bytes);
        const char *feed = memchr(head->data, '\n', head->size);
        if (feed)
            head->size = (size_t)(feed - head->data);
        if (feed || head->size == most_bytes || stream->is_drained)
            return STATUS_OK;
        enum status status = stream_look_ahead(stream, STREAM_WAIT);
        if (status != STATUS_OK)
            return status;
    }
}

/* Pushes streams until the top one is text, or has members and is yet to be asked for its first. */
static enum status unwrap(struct stream **top, bool *is_text)
{
    for (;;) {
        struct stream *wrapped = *top;
        size_t n_streams = 1;
        for (const struct stream *stream = wrapped->below; stream; stream = stream->below)
            n_streams++;
        if (n_streams > MAX_STREAMS)
            return fail_with(STATUS_INVALID, "this is packed too many times over: unpack it first");
        struct bytes head;
        enum status status = read_head(wrapped, DECODERS_HEAD_BYTES, &head);
        if (status == STATUS_OK)
            status = decoders_push(top, head);
        if (status == STATUS_OK && *top == wrapped)
            status = read_head(wrapped, UNPACK_HEAD_BYTES, &head);
        if (status == STATUS_OK && *top == wrapped && unpack_is_worth_trying(head))
            status = unpack_push(top);
        *is_text = *top == wrapped || !(*top)->is_compressed;
        if (status != STATUS_OK || *is_text || (*top)->type->next_member)
            return status;
    }
}

static enum status open_input(struct source *source, bool *is_text)
{
    struct stat about;
    if (source->holds_ranges && stat(source->path, &about) == 0 && S_ISDIR(about.st_mode))
        return ranges_push_directory(&source->text, source->path, source->stop_fd);
    enum status status = stream_push_file(&source->text, source->path, source->stop_fd);
    return status == STATUS_OK ? unwrap(&source->text, is_text) : status;
}

static enum status note_range(struct source *source, const char *member)
{
    uint32_t range;
    if (!source->holds_ranges || !range_from_name(member, &range))
        return STATUS_OK;
    if (!source->ranges_seen && !(source->ranges_seen = calloc(1, bitmap_bytes(N_RANGES))))
        return fail_no_memory();
    bitmap_put(source->ranges_seen, range, true);
    return STATUS_OK;
}

enum status source_next_text(struct source *source)
{
    bool is_text = false;
    enum status status = source->text ? STATUS_OK : open_input(source, &is_text);
    while (status == STATUS_OK && !is_text && source->text) {
        struct stream *stream = source->text;
        if (stream->type->next_member)
            status = stream->type->next_member(stream);
        if (status != STATUS_OK)
            return status;
        if (!stream->member) {
            stream_pop(&source->text);
            continue;
        }
        stream->start = stream->end;
        stream->is_drained = false;
        status = note_range(source, stream->member);
        if (status == STATUS_OK)
            status = unwrap(&source->text, &is_text);
    }
    bool ends_ranges = status == STATUS_OK && !source->text && source->ranges_seen;
    return ends_ranges ? ranges_check_all(source->ranges_seen) : status;
}

void source_close(struct source *source)
{
    while (source->text)
        stream_pop(&source->text);
    free(source->ranges_seen);
    source->ranges_seen = NULL;
}

const char *source_path_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "(standard input)" : path;
}

struct source_state source_state(const struct source *source)
{
    struct source_state state = {0};
    for (const struct stream *stream = source->text; stream; stream = stream->below) {
        state.own_name = state.own_name ? state.own_name : stream->member;
        state.compression = stream->compression ? stream->compression : state.compression;
        state.is_compressed |= stream->is_compressed;
        state.is_heavy |= stream->is_heavy;
        state.stored_bytes = stream->stored_bytes;
    }
    state.own_name = state.own_name ? state.own_name : source->path;
    return state;
}

void source_name(const struct source *source, struct buffer *out)
{
    buffer_printf(out, "%s", source_path_name(source->path));
    for (const struct stream *named = NULL; named != source->text;) {
        const struct stream *above = source->text;
        while (above->below != named)
            above = above->below;
        named = above;
        if (named->member)
            buffer_printf(out, ": %s", text_quote(bytes_of(named->member)).text);
    }
    buffer_append(out, "", 1);
}
