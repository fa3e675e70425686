/* fuzz_file.c: the input is a filter file. */
#include "store/dump.h"
#include "store/file.h"
#include "store/piece_file.h"
#include "support.h"

static enum status read_as_chunks(void)
{
    struct dump_reader *reader = NULL;
    struct bytes chunk;
    enum status status = dump_reader_open("input", &reader);
    for (uint64_t cursor = 1; status == STATUS_OK && cursor != 0;)
        status = dump_reader_next(reader, &cursor, &chunk);
    dump_reader_close(reader);
    return status;
}

/* As a backup takes it, in blocks whose size the input chooses. */
static enum status copy_in_blocks(struct bytes input)
{
    struct piece_copier copier;
    size_t block_bytes = 1 + input.size % 509;
    enum status status = piece_copier_open(&copier, "copy");
    while (status == STATUS_OK && input.size > 0) {
        struct bytes block = {input.data, min_u64(block_bytes, input.size)};
        status = piece_copier_put(&copier, block);
        input = bytes_after(input, block.size);
    }
    piece_copier_close(&copier);
    return status == STATUS_OK && copier.place != PLACE_NONE ? STATUS_DAMAGED : status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_write_file("input", (struct bytes){(const char *)data, size});
    struct filter_file_info info = {0};
    struct filter_stats stats;
    if (filter_file_info("input", &info) == STATUS_OK)
        filter_stats(info.outline, &stats);
    enum status as_chunks = read_as_chunks();
    enum status as_blocks = copy_in_blocks((struct bytes){(const char *)data, size});

    struct filter *filter = NULL;
    if (filter_file_load("input", fuzz_memory(), &filter) == STATUS_OK) {
        assert(info.outline && as_chunks == STATUS_OK && as_blocks == STATUS_OK);
        fuzz_use_filter(filter);
    }
    filter_free(filter);
    filter_free(info.outline);
    fuzz_check_memory();
    return 0;
}
