/* frame.c: sealing frames, and reading them back into bundles. */
#include "store/frame.h"

#include "store/checksum.h"
#include "store/operation.h"

enum { SIZE_AT = 8, CONTINUED_AT = 12 };

static uint64_t checksum_of(const char *header, const char *payload, uint64_t seed)
{
    return checksum(payload, load_u32(header + SIZE_AT),
                    checksum(header + SIZE_AT, FRAME_HEADER_BYTES - SIZE_AT, seed));
}

void frame_seal(char *frame, size_t payload_bytes, bool continued, uint64_t salt, uint64_t offset)
{
    store_u32(frame + SIZE_AT, (uint32_t)payload_bytes);
    store_u32(frame + CONTINUED_AT, continued);
    store_u64(frame, checksum_of(frame, frame + FRAME_HEADER_BYTES, salt + offset));
}

enum status frame_read(const struct disk_file *file, uint64_t salt, uint64_t *offset,
                       struct buffer *bundle, bool *continued)
{
    char header[FRAME_HEADER_BYTES];
    if (*offset + sizeof header > file->size_bytes)
        return fail_with(STATUS_DAMAGED, "the file is cut short");
    enum status status = disk_read(file, *offset, header, sizeof header);
    if (status != STATUS_OK)
        return status;
    size_t size = load_u32(header + SIZE_AT);
    if (size == 0 || size > FRAME_MAX_PAYLOAD_BYTES)
        return fail_with(STATUS_DAMAGED, "a frame has an impossible length");
    if (*offset + sizeof header + size > file->size_bytes)
        return fail_with(STATUS_DAMAGED, "a frame runs past the end of the file");
    char *payload = buffer_extend(bundle, size);
    if (!payload)
        return disk_blame(file, STATUS_NO_MEMORY);
    status = disk_read(file, *offset + sizeof header, payload, size);
    if (status != STATUS_OK)
        return status;
    if (load_u64(header) != checksum_of(header, payload, salt + *offset))
        return fail_with(STATUS_DAMAGED, "wrong checksum in a frame of %zu bytes", size);
    *continued = load_u32(header + CONTINUED_AT) != 0;
    *offset += sizeof header + size;
    return STATUS_OK;
}

enum status frame_read_bundle(const struct disk_file *file, uint64_t salt, uint64_t *offset,
                              struct buffer *bundle)
{
    enum status status = STATUS_OK;
    bundle->size = 0;
    for (bool continued = true; continued && status == STATUS_OK;)
        status = frame_read(file, salt, offset, bundle, &continued);
    return status;
}

/* Spares the checksum at nearly every offset. */
static bool may_start_bundle(const char *header)
{
    const char *first = header + FRAME_HEADER_BYTES;
    uint32_t size = load_u32(header + SIZE_AT), continued = load_u32(header + CONTINUED_AT);
    return size >= OPERATION_HEADER_BYTES && continued <= 1 &&
           operation_may_start(first, continued ? UINT64_MAX : size);
}

enum status frame_find(const struct disk_file *file, uint64_t salt, uint64_t *offset,
                       struct buffer *scratch)
{
    enum { LOOK_BYTES = FRAME_HEADER_BYTES + OPERATION_HEADER_BYTES };
    char window[64 * KiB];
    while (*offset + LOOK_BYTES <= file->size_bytes) {
        size_t size = min_u64(sizeof window, file->size_bytes - *offset);
        enum status status = disk_read(file, *offset, window, size);
        if (status != STATUS_OK)
            return status;
        for (size_t at = 0; at + LOOK_BYTES <= size; at++, ++*offset) {
            if (!may_start_bundle(window + at))
                continue;
            scratch->size = 0;
            status = frame_read(file, salt, &(uint64_t){*offset}, scratch, &(bool){false});
            if (status != STATUS_DAMAGED)
                return status;
        }
    }
    *offset = file->size_bytes;
    return STATUS_OK;
}
