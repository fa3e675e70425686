/* decoders.c: ISA-L, libzstd and iconv as streams.
 *
 * libarchive reads gzip and zstd too, but it skips gzip's checksum, refuses zstd --long=31, and
 * holds lines back until its buffer is full. */
#include "input/decoders.h"

#include <errno.h>
#include <iconv.h>
#include <isa-l/igzip_lib.h>
#include <zstd.h>

#include "input/line.h"
#include "input/prefetch.h"

enum {
    ZSTD_LONGEST_WINDOW_LOG = 31,
    HEAVY_BYTES = 256 * MiB,
};

struct decoder {
    struct stream stream;
    const char *name;
    /* Takes what it can of the bytes that lie ahead in the stream below. */
    enum status (*step)(struct decoder *decoder, char *to, size_t room_bytes, size_t *size_bytes);
    bool is_inside_frame; /* the input may not end here */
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

/* ---- gzip ---- */

struct gzip {
    struct decoder decoder;
    struct inflate_state state;
    struct isal_gzip_header header;
    bool has_header;
};

/* Reads each member's header apart: isal_inflate() loses its place in one that comes in pieces. */
static enum status step_gzip(struct decoder *decoder, char *to, size_t room_bytes,
                             size_t *size_bytes)
{
    struct gzip *gzip = (struct gzip *)decoder;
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

static enum status push_gzip(struct stream **top)
{
    static const struct stream_type type = {.read = read_decoded};
    enum status status = prefetch_wrap(top);
    if (status != STATUS_OK)
        return status;
    struct gzip *gzip = stream_push(top, &type, sizeof *gzip);
    if (!gzip)
        return fail_no_memory();
    gzip->decoder.name = "gzip";
    gzip->decoder.step = step_gzip;
    gzip->decoder.stream.is_compressed = true;
    return STATUS_OK;
}

/* ---- zstd ---- */

struct zstd {
    struct decoder decoder;
    ZSTD_DStream *state;
};

static enum status step_zstd(struct decoder *decoder, char *to, size_t room_bytes,
                             size_t *size_bytes)
{
    ZSTD_DStream *state = ((struct zstd *)decoder)->state;
    struct stream *below = decoder->stream.below;
    ZSTD_inBuffer in = {below->ahead, below->end, below->start};
    ZSTD_outBuffer out = {to, room_bytes, 0};
    size_t result = ZSTD_decompressStream(state, &out, &in);
    if (ZSTD_isError(result))
        return fail_with(STATUS_DAMAGED, "the zstd data is damaged (%s)",
                         ZSTD_getErrorName(result));
    below->start = in.pos;
    decoder->is_inside_frame = result != 0;
    decoder->stream.is_heavy = ZSTD_sizeof_DStream(state) > HEAVY_BYTES;
    *size_bytes = out.pos;
    return STATUS_OK;
}

static void close_zstd(struct stream *stream)
{
    ZSTD_freeDStream(((struct zstd *)stream)->state);
}

static enum status push_zstd(struct stream **top)
{
    static const struct stream_type type = {.read = read_decoded, .close = close_zstd};
    struct zstd *zstd = stream_push(top, &type, sizeof *zstd);
    if (!zstd || !(zstd->state = ZSTD_createDStream()))
        return fail_no_memory();
    ZSTD_DCtx_setParameter(zstd->state, ZSTD_d_windowLogMax, ZSTD_LONGEST_WINDOW_LOG);
    zstd->decoder.name = "zstd";
    zstd->decoder.step = step_zstd;
    zstd->decoder.stream.is_compressed = true;
    return STATUS_OK;
}

enum status decoders_push_decompressor(struct stream **top, struct bytes head)
{
    uint32_t magic = head.size >= sizeof magic ? load_u32(head.data) : 0;
    if (magic == ZSTD_MAGICNUMBER ||
        (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START)
        return push_zstd(top);
    return line_starts_with(head, "\x1f\x8b") ? push_gzip(top) : STATUS_OK;
}

/* ---- UTF-16 and UTF-32 ---- */

struct unicode {
    struct decoder decoder;
    iconv_t state;
};

static enum status step_unicode(struct decoder *decoder, char *to, size_t room_bytes,
                                size_t *size_bytes)
{
    struct stream *below = decoder->stream.below;
    char *from = below->ahead + below->start;
    size_t from_bytes = stream_ahead(below).size, left_bytes = room_bytes;
    size_t result = iconv(((struct unicode *)decoder)->state, &from, &from_bytes, &to, &left_bytes);
    below->start = below->end - from_bytes;
    *size_bytes = room_bytes - left_bytes;
    if (result == (size_t)-1 && errno == EILSEQ)
        return fail_with(STATUS_DAMAGED, "the %s data is damaged", decoder->name);
    return STATUS_OK;
}

static void close_unicode(struct stream *stream)
{
    iconv_close(((struct unicode *)stream)->state);
}

enum status decoders_push_unicode(struct stream **top, struct bytes head)
{
    static const struct stream_type type = {.read = read_decoded, .close = close_unicode};
    uint32_t mark = head.size >= sizeof mark ? load_u32(head.data) : 0;
    bool is_utf32 = mark == 0xfeff || mark == 0xfffe0000;
    if (!is_utf32 && !line_starts_with(head, "\xff\xfe") && !line_starts_with(head, "\xfe\xff"))
        return STATUS_OK;
    const char *name = is_utf32 ? "UTF-32" : "UTF-16";
    iconv_t state = iconv_open("UTF-8", name);
    if ((intptr_t)state == -1)
        return fail_errno("cannot convert %s", name);
    struct unicode *unicode = stream_push(top, &type, sizeof *unicode);
    if (!unicode) {
        iconv_close(state);
        return fail_no_memory();
    }
    unicode->state = state;
    unicode->decoder.name = name;
    unicode->decoder.step = step_unicode;
    return STATUS_OK;
}
