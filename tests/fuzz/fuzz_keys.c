/* fuzz_keys.c: the input is three bytes of options and a key file, which must read the same
 * wherever it is cut into blocks. */
#include "input/cutter.h"
#include "input/sequencer.h"
#include "support.h"

struct outcome {
    uint64_t checksum; /* of the digests, in order */
    struct keyfile_totals totals;
    enum status status;
};

static struct keyfile_options choose_options(const uint8_t *choice)
{
    static const char *const comments[] = {NULL, "#", "//", ""};
    static const char separators[] = {0, ',', '\t', ' '};
    struct keyfile_options options = {
        .file_format = (enum file_format)(choice[1] & 128 ? FORMAT_FASTA : choice[0] % 4),
        .format.type = (enum key_type)(choice[0] / 4 % 3),
        .trimming = (enum trimming)(choice[0] / 12 % 3),
        .file_format_is_given = choice[0] & 128,
        .comment = comments[choice[1] % 4],
        .separator = separators[choice[1] / 4 % 4],
        .column_number = choice[1] / 16 % 4,
        .field = "k",
        .wants_lines = true,
    };
    if (options.column_number == 0)
        options.column_name = "k";
    if (options.file_format == FORMAT_HIBP)
        options.format.type = KEY_HEX;
    if (options.file_format == FORMAT_FASTA) {
        options.format = key_format_of(KEY_KMERS, 1 + choice[0] % 32);
        options.takes_pieces = choice[0] & 32;
    }
    return options;
}

static struct outcome read_in_blocks(const struct keyfile_options *options, size_t block_bytes)
{
    struct outcome outcome = {.totals.format = options->format};
    struct cutter cutter = {
        .options = options, .block_bytes = block_bytes, .source = {.path = "ABCDE", .stop_fd = -1}};
    struct sequencer sequencer = {0};
    struct block block = {0};
    while (!cutter.is_done && sequencer.status == STATUS_OK) {
        cutter_cut(&cutter, &block);
        if (block.status == STATUS_OK)
            block_parse(&block, options->format, survey_is_needed(options));
        sequencer_take(&sequencer, &block, &outcome.totals);
        for (size_t i = 0; sequencer.status == STATUS_OK && i < block.batch.n_keys; i++)
            outcome.checksum = outcome.checksum * 31 + block.batch.digests[i];
    }
    outcome.status = sequencer.status;
    block_free(&block);
    sequencer_free(&sequencer);
    cutter_free(&cutter);
    return outcome;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* A zstd frame may ask for a window of 2 GiB, which libFuzzer takes for a fault. */
    if (size <= 3 || memmem(data, size, "\x28\xb5\x2f\xfd", 4))
        return 0;
    struct keyfile_options options = choose_options(data);
    fuzz_write_file("ABCDE", (struct bytes){(const char *)data + 3, size - 3});
    struct outcome whole = read_in_blocks(&options, 64 * KiB);
    struct outcome cut = read_in_blocks(&options, STREAM_MIN_ROOM_BYTES + data[2]);
    assert((whole.status == STATUS_OK) == (cut.status == STATUS_OK));
    if (whole.status == STATUS_OK) {
        assert(whole.checksum == cut.checksum);
        assert(!memcmp(whole.totals.n_skipped, cut.totals.n_skipped, sizeof cut.totals.n_skipped));
    }
    return 0;
}
