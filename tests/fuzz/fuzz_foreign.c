/* fuzz_foreign.c: the first part is RedisBloom's or DCSO's header, and the second fills the table.
 */
#include "filter/foreign/imported.h"
#include "support.h"

static void check(const struct bytes parts[N_PARTS])
{
    struct filter *filter = NULL;
    if (imported_new_redisbloom(parts[0], fuzz_memory(), &filter) == STATUS_OK ||
        imported_new_dcso(parts[0], parts[2].size > 0, fuzz_memory(), &filter) == STATUS_OK) {
        uint64_t size_bytes;
        char *table = imported_table(filter, &size_bytes);
        for (size_t i = 0; parts[1].size > 0 && i < min_u64(size_bytes, 16 * KiB); i++)
            table[i] = parts[1].data[i % parts[1].size];
        imported_query(filter, &(struct keys){KEYS_TEXT, N_PARTS, .items = parts}, 0, N_PARTS,
                       &(uint8_t){0});
        fuzz_use_filter(filter);
    }
    filter_free(filter);
    fuzz_check_memory();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_with_parts((struct bytes){(const char *)data, size}, check);
    return 0;
}
