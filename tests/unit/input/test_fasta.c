/* test_fasta.c: random FASTA and FASTQ gives the records that it was made from, however it is cut
 * into blocks. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../unit.h"
#include "filter/keys/records.h"
#include "input/cutter.h"
#include "input/sequencer.h"

struct content {
    struct buffer text; /* of the records, without what lies between them */
    struct buffer bases, digests;
    uint64_t n_records, n_short_records;
};

struct sample {
    struct key_format format;
    struct buffer file;
    struct content content;
    bool is_fastq;
};

static void content_free(struct content *content)
{
    buffer_free(&content->text);
    buffer_free(&content->bases);
    buffer_free(&content->digests);
}

static void put_wrapped(struct buffer *out, struct bytes letters, size_t width,
                        const char *line_end)
{
    for (size_t at = 0; at == 0 || at < letters.size; at += width)
        buffer_printf(out, "%.*s%s", (int)min_u64(width, letters.size - at), letters.data + at,
                      line_end);
}

static struct bytes draw(uint64_t *seed, const char *alphabet, size_t size, char *to)
{
    for (size_t i = 0, n_letters = strlen(alphabet); i < size; i++)
        to[i] = alphabet[random_below(seed, n_letters)];
    return (struct bytes){to, size};
}

static struct sample make_sample(uint64_t *seed, size_t size_bytes)
{
    static const char *const line_ends[] = {"\n", "\n", "\r\n", " \n"};
    static char letters[30000];
    struct sample sample = {key_format_of(KEY_KMERS, 1 + (uint32_t)random_below(seed, 32)),
                            .is_fastq = random_below(seed, 2)};
    struct content *content = &sample.content;
    const char *line_end = line_ends[random_below(seed, COUNT_OF(line_ends))];
    size_t width = random_below(seed, 3) ? 1 + random_below(seed, 80) : sizeof letters;
    size_t most_bases = min_u64(size_bytes, random_below(seed, 3) ? 200 : sizeof letters);
    for (; sample.file.size < size_bytes; content->n_records++) {
        if (random_below(seed, 20) == 0)
            buffer_printf(&sample.file, "\xef\xbb\xbf");
        size_t start = sample.file.size;
        size_t size = random_below(seed, 10) ? random_below(seed, most_bases) : 0;
        struct bytes bases = draw(seed, "ACGTACGTACGTacgtacgtacgtU", size, letters);
        if (size > 0 && random_below(seed, 2))
            letters[random_below(seed, size)] = "Nn-R"[random_below(seed, 4)];
        buffer_printf(&content->bases, "%.*s,", (int)size, letters);
        assert_ok(record_append_digests(sample.format, bases, &content->digests));
        content->n_short_records += size < sample.format.span;
        buffer_printf(&sample.file, "%cACGT >@%s", sample.is_fastq ? '@' : '>', line_end);
        put_wrapped(&sample.file, bases, width, line_end);
        if (sample.is_fastq) { /* with qualities that pass for headers and bases */
            buffer_printf(&sample.file, "+%s%s", random_below(seed, 2) ? "" : "ACGT", line_end);
            put_wrapped(&sample.file, draw(seed, "@@++AC>", size, letters), width, line_end);
        }
        buffer_append(&content->text, sample.file.data + start, sample.file.size - start);
        if (sample.is_fastq && random_below(seed, 20) == 0)
            buffer_printf(&sample.file, "%s", line_end);
    }
    return sample;
}

static void take(struct content *content, const struct key_batch *batch, bool has_bases)
{
    buffer_append(&content->digests, batch->digests, batch->n_keys * sizeof *batch->digests);
    for (size_t i = 0; has_bases && i < batch->n_records; i++) {
        struct bytes bases = keys_item(&batch->keys, i);
        buffer_printf(&content->bases, "%.*s,", (int)bases.size, bases.data);
        buffer_append(&content->text, batch->text + batch->lines[i].start,
                      batch->lines[i].end - batch->lines[i].start);
    }
}

/* Whole records, or else pieces. A failure leaves its message. */
static enum status read_sample(const struct sample *sample, size_t block_bytes, bool takes_pieces,
                               struct content *out)
{
    int fd = memfd_create("sample", 0);
    assert_int_equal(write(fd, sample->file.data, sample->file.size), sample->file.size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct keyfile_options options = {.format = sample->format,
                                      .file_format = FORMAT_FASTA,
                                      .wants_lines = true,
                                      .wants_bases = !takes_pieces,
                                      .takes_pieces = takes_pieces};
    struct cutter cutter = {&options, block_bytes, .source = {.path = path, .stop_fd = -1}};
    struct keyfile_totals totals = {.format = sample->format};
    struct sequencer sequencer = {0};
    struct block block = {0};
    while (!cutter.is_done && sequencer.status == STATUS_OK) {
        cutter_cut(&cutter, &block);
        assert_ok(block.status);
        block_parse(&block, sample->format, false);
        if (takes_pieces && !sample->is_fastq)
            assert_in_range(block.text.size, 0, 4 * block_bytes + 256);
        sequencer_take(&sequencer, &block, &totals);
        take(out, &block.batch, !takes_pieces);
    }
    out->n_records = totals.n_records;
    out->n_short_records = totals.n_short_records;
    enum status status = sequencer.status;
    block_free(&block);
    sequencer_free(&sequencer);
    cutter_free(&cutter);
    close(fd);
    return status;
}

static void assert_same(const struct buffer *found, const struct buffer *expected)
{
    assert_int_equal(found->size, expected->size);
    assert_true(found->size == 0 || memcmp(found->data, expected->data, found->size) == 0);
}

/* Blocks of 4 KiB and more are left for the parser to read. */
static size_t draw_block_bytes(uint64_t *seed, unsigned round)
{
    return round % 4 ? 4 + random_below(seed, 300) : 4096 + random_below(seed, 16384);
}

TEST(records_and_pieces_lose_no_key)
{
    for (unsigned round = 0; round < 240; round++) {
        uint64_t seed = round;
        size_t block_bytes = draw_block_bytes(&seed, round);
        struct sample sample = make_sample(&seed, block_bytes * 6);
        struct content whole = {0}, pieces = {0};
        assert_ok(read_sample(&sample, block_bytes, false, &whole));
        assert_same(&whole.bases, &sample.content.bases);
        assert_same(&whole.text, &sample.content.text);
        if (sample.content.bases.size > 1 &&
            sample.content.bases.data[sample.content.bases.size - 2] != ',')
            sample.file.size--; /* the last line feed */
        assert_ok(read_sample(&sample, block_bytes, true, &pieces));
        assert_same(&pieces.digests, &sample.content.digests);
        assert_int_equal(whole.n_records, sample.content.n_records);
        assert_int_equal(pieces.n_records, sample.content.n_records);
        assert_int_equal(whole.n_short_records, sample.content.n_short_records);
        assert_int_equal(pieces.n_short_records, sample.content.n_short_records);
        content_free(&whole);
        content_free(&pieces);
        content_free(&sample.content);
        buffer_free(&sample.file);
    }
}

TEST(a_fault_is_named_by_its_line_and_record)
{
    for (unsigned round = 0; round < 120; round++) {
        uint64_t seed = ~(uint64_t)round;
        size_t block_bytes = draw_block_bytes(&seed, round);
        struct sample sample = make_sample(&seed, block_bytes * 6);
        char words[80];
        snprintf(words, sizeof words, "line %zu: record %zu: %s",
                 line_count(buffer_bytes(&sample.file)) + 1,
                 (size_t)sample.content.n_records + sample.is_fastq,
                 sample.is_fastq ? "it is cut short" : "'>' is not a base");
        static const char fastq[] = "@r\nACGT\n+\nIIII";
        if (sample.is_fastq)
            buffer_append(&sample.file, fastq, 1 + random_below(&seed, strlen(fastq) - 1));
        else
            buffer_printf(&sample.file, "ACGT>joined without a line end\nACGT\n");
        struct content content = {0};
        assert_fails(read_sample(&sample, block_bytes, random_below(&seed, 2), &content),
                     sample.is_fastq ? STATUS_DAMAGED : STATUS_INVALID, words);
        content_free(&content);
        content_free(&sample.content);
        buffer_free(&sample.file);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_and_pieces_lose_no_key),
        cmocka_unit_test(a_fault_is_named_by_its_line_and_record),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
