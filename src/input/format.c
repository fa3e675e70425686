/* format.c: the table of formats, what is none of them, and the keys of a record in any. */
#include "input/format.h"

#include "filter/keys/records.h"

#define MAX_RECORD_BYTES (64 * MiB) /* its digests can take 8 times as much */

const struct format *const formats[N_FORMATS] = {
    [FORMAT_LINES] = &format_lines, [FORMAT_CSV] = &format_csv,     [FORMAT_JSONL] = &format_jsonl,
    [FORMAT_HIBP] = &format_hibp,   [FORMAT_FASTA] = &format_fasta,
};

#define SIGNATURE(magic, what)                                                                     \
    {                                                                                              \
        {magic, sizeof(magic) - 1}, what                                                           \
    }

/* Files that people take for lists, and what to do with each. */
static const struct {
    struct bytes magic;
    const char *what;
} signatures[] = {
    SIGNATURE("FILTERDF", "a filter, not a key file: see filterd merge"),
    SIGNATURE("\xd0\xcf\x11\xe0", "an Office document: export it as CSV"),
    SIGNATURE("{\\rtf1", "rich text: save it as plain text"),
    SIGNATURE("%PDF-1.", "a PDF document: save it as plain text"),
    SIGNATURE("SQLite format 3\0", "an SQLite database: export it as CSV, and give --column NAME"),
    SIGNATURE("BAM\1", "a BAM file: pipe it through samtools fastq"),
    SIGNATURE("PAR1\x15", "a Parquet file: export it as CSV, and give --column NAME"),
};

enum status format_check_text(struct bytes head)
{
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        struct bytes magic = signatures[i].magic;
        if (head.size >= magic.size && memcmp(head.data, magic.data, magic.size) == 0)
            return fail_with(STATUS_INVALID, "this is %s", signatures[i].what);
    }
    const char *c = head.data;
    if (head.size >= 4 && !memchr(c, '\n', 3) && !c[0] == !c[2] && !c[1] == !c[3] && !c[0] != !c[1])
        return fail_with(STATUS_INVALID,
                         "this is UTF-16 text without a byte-order mark: pipe it through "
                         "iconv -f UTF-16%s -t UTF-8",
                         c[0] ? "LE" : "BE");
    return STATUS_OK;
}

/* The keys of a longer line are among the whole value's, but the one key of a short line is not. */
static void append_line_keys(struct key_format format, struct bytes value, struct buffer *digests)
{
    for (const char *at = value.data, *end = at + value.size, *feed; at < end; at = feed + 1) {
        feed = memchr(at, '\n', (size_t)(end - at));
        if (!feed && at == value.data)
            return;
        struct record_cut cut;
        uint64_t digest;
        record_cut_start(&cut, format, (struct bytes){at, (size_t)((feed ? feed : end) - at)});
        if (record_cut_next(&cut, &digest, 1) == 1 && cut.n_units < format.span)
            buffer_append(digests, &digest, sizeof digest);
        if (!feed)
            return;
    }
}

enum status format_cut(struct block *block, struct bytes value)
{
    bool is_dna = block->format.type == KEY_KMERS;
    block->n_short_records += is_dna && value.size < block->format.span &&
                              (block->n_records > 0 || block->n_repeated_lines == 0);
    if (block->options->wants_bases) {
        block_keep_key(block, value);
        block->n_records++;
        return STATUS_OK;
    }
    if (value.size > MAX_RECORD_BYTES)
        return fail_with(STATUS_INVALID, "a record of %zu bytes is over the limit of %s",
                         value.size, text_size(MAX_RECORD_BYTES).text);
    size_t size_before = block->digests.size;
    enum status status = record_append_digests(block->format, value, &block->digests);
    if (block->options->wants_line_keys && !is_dna)
        append_line_keys(block->format, value, &block->digests);
    block->n_short_records += !is_dna && block->digests.size == size_before;
    block->n_records++;
    uint32_t end = (uint32_t)(block->digests.size / sizeof(uint64_t));
    buffer_append(&block->record_ends, &end, sizeof end);
    return status;
}
