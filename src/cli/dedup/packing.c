/* packing.c: ISA-L, libzstd and libarchive, at levels that keep up with the rest of the job. */
#include "cli/dedup/packing.h"

#include <archive.h>
#include <archive_entry.h>
#include <isa-l/igzip_lib.h>

enum { GZIP_LEVEL = 2, GZIP_ROOM_BYTES = ISAL_DEF_LVL2_DEFAULT, ZSTD_LEVEL = 1 };

static bool pack_gzip(struct packer *packer, struct bytes text, struct buffer *out)
{
    if (!buffer_reserve(&packer->gzip_room, GZIP_ROOM_BYTES))
        return false;
    struct isal_zstream stream;
    isal_deflate_stateless_init(&stream);
    stream.gzip_flag = IGZIP_GZIP;
    stream.level = GZIP_LEVEL;
    stream.level_buf = (uint8_t *)packer->gzip_room.data;
    stream.level_buf_size = GZIP_ROOM_BYTES;
    stream.next_in = (uint8_t *)(uintptr_t)text.data;
    stream.avail_in = (uint32_t)text.size;
    stream.next_out = (uint8_t *)out->data;
    stream.avail_out = (uint32_t)out->capacity;
    bool is_done = isal_deflate_stateless(&stream) == COMP_OK;
    out->size = stream.total_out;
    return is_done;
}

static bool pack_zstd(struct packer *packer, struct bytes text, struct buffer *out)
{
    if (!packer->zstd && !(packer->zstd = ZSTD_createCCtx()))
        return false;
    ZSTD_CCtx_setParameter(packer->zstd, ZSTD_c_compressionLevel, ZSTD_LEVEL);
    ZSTD_CCtx_setParameter(packer->zstd, ZSTD_c_checksumFlag, 1);
    size_t size = ZSTD_compress2(packer->zstd, out->data, out->capacity, text.data, text.size);
    out->size = ZSTD_isError(size) ? 0 : size;
    return !ZSTD_isError(size);
}

static bool pack_other(const char *compression, struct bytes text, struct buffer *out)
{
    static const char empty_lz4[] = "\x04\x22\x4d\x18\x60\x40\x82\0\0\0\0";
    if (text.size == 0 && strcmp(compression, "lz4") == 0) { /* libarchive 3.6 would crash */
        buffer_append(out, empty_lz4, sizeof empty_lz4 - 1);
        return true;
    }
    struct archive *archive = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    if (entry)
        archive_entry_set_filetype(entry, AE_IFREG);
    bool is_done =
        archive && entry && archive_write_add_filter_by_name(archive, compression) == ARCHIVE_OK &&
        archive_write_set_format_raw(archive) == ARCHIVE_OK &&
        archive_write_open_memory(archive, out->data, out->capacity, &out->size) == ARCHIVE_OK &&
        archive_write_header(archive, entry) == ARCHIVE_OK &&
        archive_write_data(archive, text.data, text.size) == (la_ssize_t)text.size &&
        archive_write_close(archive) == ARCHIVE_OK;
    archive_entry_free(entry);
    archive_write_free(archive);
    return is_done;
}

enum status packer_pack(struct packer *packer, const char *compression, struct bytes text,
                        struct buffer *out)
{
    out->size = 0;
    if (!buffer_reserve(out, text.size + text.size / 16 + 64 * KiB))
        return fail_no_memory();
    bool is_done = strcmp(compression, "gzip") == 0   ? pack_gzip(packer, text, out)
                   : strcmp(compression, "zstd") == 0 ? pack_zstd(packer, text, out)
                                                      : pack_other(compression, text, out);
    return is_done ? STATUS_OK : fail_with(STATUS_IO, "cannot compress with %s", compression);
}

void packer_free(struct packer *packer)
{
    buffer_free(&packer->gzip_room);
    ZSTD_freeCCtx(packer->zstd);
}
