/* preamble.c: telling foreign, newer and damaged bytes apart. */
#include "store/preamble.h"

#include "store/checksum.h"

enum { MAGIC_BYTES = 8, VERSION_AT = 8, CHECKSUM_AT = 12 };

static const struct {
    const char *magic, *foreign;
} kinds[] = {
    [PREAMBLE_FILTER] = {"FILTERDF", "not a filterd filter file (`filterd build` makes one)"},
    [PREAMBLE_CHUNK] = {"FILTERDC", "not a chunk of a filterd dump"},
    [PREAMBLE_LOG] = {"FILTERDL", "not a filterd log"},
    [PREAMBLE_SNAPSHOT] = {"FILTERDS", "not a filterd snapshot"},
};

void preamble_write(enum preamble_kind kind, char *to)
{
    memcpy(to, kinds[kind].magic, MAGIC_BYTES);
    store_u32(to + VERSION_AT, FORMAT_VERSION);
    store_u32(to + CHECKSUM_AT, (uint32_t)checksum(to, CHECKSUM_AT, 0));
}

bool preamble_has_magic(enum preamble_kind kind, struct bytes start)
{
    return memcmp(start.data, kinds[kind].magic, min_u64(start.size, MAGIC_BYTES)) == 0;
}

enum status preamble_check(enum preamble_kind kind, struct bytes start)
{
    if (start.size == 0)
        return fail_with(STATUS_DAMAGED, "it is empty");
    if (!preamble_has_magic(kind, start))
        return fail_with(STATUS_UNSUPPORTED, "%s", kinds[kind].foreign);
    if (start.size < PREAMBLE_BYTES)
        return fail_with(STATUS_DAMAGED, "cut short at offset %zu", start.size);
    if (load_u32(start.data + CHECKSUM_AT) != (uint32_t)checksum(start.data, CHECKSUM_AT, 0))
        return fail_with(STATUS_DAMAGED, "damaged at offset 0: wrong checksum");
    uint32_t version = load_u32(start.data + VERSION_AT);
    if (version == 0 || version > FORMAT_VERSION)
        return fail_with(STATUS_UNSUPPORTED,
                         "format version %u needs a newer filterd; this one reads versions 1 to %d",
                         version, FORMAT_VERSION);
    return STATUS_OK;
}

enum status preamble_check_file(enum preamble_kind kind, const struct disk_file *file,
                                uint32_t *version)
{
    char start[PREAMBLE_BYTES] = {0};
    size_t size = min_u64(sizeof start, file->size_bytes);
    enum status status = disk_read(file, 0, start, size);
    if (status != STATUS_OK)
        return status;
    *version = load_u32(start + VERSION_AT);
    return disk_blame(file, preamble_check(kind, (struct bytes){start, size}));
}
