/* decoders.c: ISA-L, libzstd and iconv as streams.
 *
 * libarchive reads gzip and zstd too, but it skips gzip's checksum, refuses zstd --long=31, and
 * holds lines back until its buffer is full. */
#include "input/decoders.h"

#include <errno.h>
#include <iconv.h>
#include <isa-l/igzip_lib.h>
#include <stdlib.h>
#include <zstd.h>

#include "input/line.h"
#include "input/prefetch.h"

enum {
    ZSTD_LONGEST_WINDOW_LOG = 31,
    HEAVY_BYTES = 256 * MiB,
};

struct gzip {
    struct inflate_state state;
    struct isal_gzip_header header;
    bool has_header;
};

struct decoder;

/* Takes what it can of the bytes that lie ahead in the stream below. */
typedef enum status step_fn(struct decoder *decoder, char *to, size_t room_bytes,
                            size_t *size_bytes);

struct decoder {
    struct stream stream;
    const char *name;
    step_fn *step;
    bool is_inside_frame; /* the input may not end here */
    struct gzip *gzip;    /* one of these three */
    ZSTD_DStream *zstd;
    iconv_t unicode;
};

static enum status read_decoded(struct stream *stream, int wait_ms, char *to, size_t room_bytes,
                                size_t *size_bytes)
{
    struct decoder *decoder = (struct decoder *)stream;
    struct stream *below = stream->below;
    for (;;) {
        size_t had_bytes = stream_ahead(below).size;
        enum status status = had_bytes > 0 || decoder->is_inside_frame
                                 ? decoder->step(decoder, to, room_bytes, size_bytes)
                                 : STATUS_OK;
        if (status != STATUS_OK || *size_bytes > 0)
            return status;
        if (stream_ahead(below).size < had_bytes)
            continue;
        if (below->is_drained) {
            stream->is_drained = true;
            return decoder->is_inside_frame || had_bytes > 0
                       ? fail_with(STATUS_DAMAGED, "the %s data is cut short", decoder->name)
                       : STATUS_OK;
        }
        status = prefetch_look_ahead(below, wait_ms);
        if (status != STATUS_OK || (stream_ahead(below).size == had_bytes && !below->is_drained))
            return status;
    }
}

/* Reads each member's header apart: isal_inflate() loses its place in one that comes in pieces. */
static enum status step_gzip(struct decoder *decoder, char *to, size_t room_bytes,
                             size_t *size_bytes)
{
    struct gzip *gzip = decoder->gzip;
    struct inflate_state *state = &gzip->state;
    struct stream *below = decoder->stream.below;
    if (!decoder->is_inside_frame) {
        if (below->ahead[below->start] != '\x1f')
            return fail_with(STATUS_DAMAGED, "the gzip data is damaged (other data follows it)");
        isal_inflate_init(state);
        isal_gzip_header_init(&gzip->header);
        state->crc_flag = ISAL_GZIP_NO_HDR_VER;
        gzip->has_header = false;
    }
    state->next_in = (uint8_t *)below->ahead + below->start;
    state->avail_in = (uint32_t)stream_ahead(below).size;
    state->next_out = (uint8_t *)to;
    state->avail_out = (uint32_t)min_u64(room_bytes, GiB);
    int result = gzip->has_header ? ISAL_DECOMP_OK : isal_read_gzip_header(state, &gzip->header);
    gzip->has_header = result == ISAL_DECOMP_OK;
    if (gzip->has_header)
        result = isal_inflate(state);
    below->start = below->end - state->avail_in;
    *size_bytes = (size_t)((char *)state->next_out - to);
    decoder->is_inside_frame = state->block_state != ISAL_BLOCK_FINISH;
    if (result != ISAL_DECOMP_OK && result != ISAL_END_INPUT)
        return fail_with(STATUS_DAMAGED, "the gzip data is damaged%s",
                         result == ISAL_INCORRECT_CHECKSUM ? " (its checksum is wrong)" : "");
    return STATUS_OK;
}

static enum status step_zstd(struct decoder *decoder, char *to, size_t room_bytes,
                             size_t *size_bytes)
{
    struct stream *below = decoder->stream.below;
    ZSTD_inBuffer in = {below->ahead, below->end, below->start};
    ZSTD_outBuffer out = {to, room_bytes, 0};
    size_t result = ZSTD_decompressStream(decoder->zstd, &out, &in);
    if (ZSTD_isError(result))
        return fail_with(STATUS_DAMAGED, "the zstd data is damaged (%s)",
                         ZSTD_getErrorName(result));
    below->start = in.pos;
    decoder->is_inside_frame = result != 0;
    decoder->stream.is_heavy = ZSTD_sizeof_DStream(decoder->zstd) > HEAVY_BYTES;
    *size_bytes = out.pos;
    return STATUS_OK;
}

static enum status step_unicode(struct decoder *decoder, char *to, size_t room_bytes,
                                size_t *size_bytes)
{
    struct stream *below = decoder->stream.below;
    char *from = below->ahead + below->start;
    size_t from_bytes = stream_ahead(below).size, left_bytes = room_bytes;
    size_t result = iconv(decoder->unicode, &from, &from_bytes, &to, &left_bytes);
    below->start = below->end - from_bytes;
    *size_bytes = room_bytes - left_bytes;
    if (result == (size_t)-1 && errno == EILSEQ)
        return fail_with(STATUS_DAMAGED, "the %s data is damaged", decoder->name);
    return STATUS_OK;
}

static void close_decoder(struct stream *stream)
{
    struct decoder *decoder = (struct decoder *)stream;
    free(decoder->gzip);
    ZSTD_freeDStream(decoder->zstd);
    if (decoder->unicode)
        iconv_close(decoder->unicode);
}

static struct decoder *push(struct stream **top, const char *name, step_fn *step)
{
    static const struct stream_type type = {.read = read_decoded, .close = close_decoder};
    struct decoder *decoder = stream_push(top, &type, sizeof *decoder);
    if (decoder) {
        decoder->name = name;
        decoder->step = step;
        decoder->stream.is_compressed = step != step_unicode;
        decoder->stream.compression = step != step_unicode ? name : NULL;
    }
    return decoder;
}

static enum status push_gzip(struct stream **top)
{
    enum status status = prefetch_wrap(top);
    if (status != STATUS_OK)
        return status;
    struct decoder *decoder = push(top, "gzip", step_gzip);
    if (!decoder || !(decoder->gzip = calloc(1, sizeof *decoder->gzip)))
        return fail_no_memory();
    return STATUS_OK;
}

static enum status push_zstd(struct stream **top)
{
    struct decoder *decoder = push(top, "zstd", step_zstd);
    if (!decoder || !(decoder->zstd = ZSTD_createDStream()))
        return fail_no_memory();
    ZSTD_DCtx_setParameter(decoder->zstd, ZSTD_d_windowLogMax, ZSTD_LONGEST_WINDOW_LOG);
    return STATUS_OK;
}

static enum status push_unicode(struct stream **top, const char *name)
{
    struct decoder *decoder = push(top, name, step_unicode);
    if (!decoder)
        return fail_no_memory();
    iconv_t state = iconv_open("UTF-8", name);
    if ((intptr_t)state == -1)
        return fail_errno("cannot convert %s", name);
    decoder->unicode = state;
    return STATUS_OK;
}

enum status decoders_push(struct stream **top, struct bytes head)
{
    uint32_t mark = head.size >= sizeof mark ? load_u32(head.data) : 0;
    if (line_starts_with(head, "\x1f\x8b"))
        return push_gzip(top);
    if (mark == ZSTD_MAGICNUMBER ||
        (mark & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START)
        return push_zstd(top);
    if (mark == 0xfeff || mark == 0xfffe0000)
        return push_unicode(top, "UTF-32");
    if (line_starts_with(head, "\xff\xfe") || line_starts_with(head, "\xfe\xff"))
        return push_unicode(top, "UTF-16");
    return STATUS_OK;
}
