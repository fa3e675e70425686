/* fuzz_dump.c: each part of the input is a cursor and then a chunk. */
#include "store/dump.h"
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes input = {(const char *)data, size};
    struct restore *restore = NULL;
    uint64_t cursor = 0;
    for (struct bytes part; (part = fuzz_take_part(&input)).size >= sizeof cursor;) {
        cursor = load_u64(part.data);
        struct bytes chunk = {part.data + sizeof cursor, part.size - sizeof cursor};
        if (restore)
            restore_continue(restore, cursor, chunk);
        else
            restore_begin(cursor, chunk, fuzz_memory(), &restore);
    }
    struct filter *filter = NULL;
    if (restore && restore_finish(restore, &filter) == STATUS_OK) {
        struct buffer chunk = {0};
        struct dump_source source = dump_source(filter, 0);
        dump_chunk(&source, cursor, &chunk, &cursor); /* clients choose this cursor too */
        buffer_free(&chunk);
        fuzz_use_filter(filter);
    }
    filter_free(filter);
    fuzz_check_memory();
    return 0;
}
