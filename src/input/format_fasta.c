/* format_fasta.c: FASTA and FASTQ, whose bases and qualities may be wrapped over many lines.
 *
 * A line of qualities can start with @ or +, so only their count tells where a record ends. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "input/format.h"

/* A walk through one record. */
struct scan {
    const char *at, *end; /* `at` starts a line */
    char *bases;          /* with ROW_PADDING_BYTES to spare; NULL only counts them */
    size_t n_bases, n_lines;
};

/* Copies up to the first byte that is no letter, and on past it. The last line feed stops it. */
static inline size_t copy_letters(const char *from, char *to)
{
    for (size_t size = 0;; size += ROW_PADDING_BYTES) {
        signed char text __attribute__((vector_size(ROW_PADDING_BYTES)));
        memcpy(&text, from + size, sizeof text);
        if (to)
            memcpy(to + size, &text, sizeof text);
        size_t n_letters = row_first_set((row_mask)(text < 'A'));
        if (n_letters < ROW_PADDING_BYTES)
            return size + n_letters;
    }
}

/* Whether the line opens with `mark`. */
static inline bool is_at(const struct scan *scan, char mark)
{
    return *(*scan->at == '\xef' ? line_at(scan->at, scan->end).content.data : scan->at) == mark;
}

/* A stray byte is refused, since it would silently cost the k-mers across it. */
FORMAT_INLINE enum status scan_bases(struct scan *scan, char closing_mark)
{
    for (; scan->at < scan->end && !is_at(scan, closing_mark); scan->n_lines++) {
        const char *at = scan->at;
        for (char c = 0; c != '\n';) {
            size_t n_letters = copy_letters(at, scan->bases ? scan->bases + scan->n_bases : NULL);
            c = at[n_letters];
            at += n_letters + 1;
            scan->n_bases += n_letters;
            if (c == '-' || c == '.' || c == '*' || c == '=')
                scan->n_bases++; /* a gap or an unknown base, copied already */
            else if (c != '\n' && c != '\r' && !line_is_space(c))
                return fail_with(STATUS_INVALID, "%s is not a base, in %s",
                                 text_quote((struct bytes){&c, 1}).text,
                                 text_quote(line_at(scan->at, scan->end).content).text);
        }
        scan->at = at;
    }
    return STATUS_OK;
}

static inline struct bytes scan_line(struct scan *scan)
{
    struct line line = line_at(scan->at, scan->end);
    scan->at = line.next;
    scan->n_lines++;
    return line_trim(line.content);
}

/* From past the header. Sets scan->at to NULL if the text ends first. */
FORMAT_INLINE enum status scan_fastq(struct scan *scan, bool ends_file)
{
    enum status status = scan_bases(scan, '+');
    if (status != STATUS_OK)
        return status;
    bool is_whole = scan->at < scan->end;
    if (is_whole)
        scan_line(scan);
    if (is_whole && scan->n_bases == 0) { /* its empty line of qualities may be missing */
        is_whole = scan->at < scan->end || ends_file;
        if (scan->at < scan->end && !is_at(scan, '@') && scan_line(scan).size > 0)
            return fail_with(STATUS_INVALID, "it has qualities but no bases");
    }
    size_t n_qualities = 0;
    while (n_qualities < scan->n_bases && scan->at < scan->end)
        n_qualities += scan_line(scan).size;
    if (n_qualities > scan->n_bases)
        return fail_with(STATUS_INVALID, "it has %zu bases, but not as many qualities",
                         scan->n_bases);
    if (is_whole && n_qualities == scan->n_bases)
        return STATUS_OK;
    scan->at = NULL;
    return ends_file ? fail_with(STATUS_DAMAGED, "it is cut short") : STATUS_OK;
}

/* Mates have one name, or names that end in /1 and /2, or in the like. */
static uint64_t digest_name(struct bytes header)
{
    const char *name = header.data + 1;
    size_t size = (size_t)(row_find_either(name, header.data + header.size, ' ', '\t') - name);
    size -= size >= 2 && (name[size - 1] == '1' || name[size - 1] == '2') &&
            (name[size - 2] == '/' || name[size - 2] == '.' || name[size - 2] == '_');
    return XXH3_64bits(name, size);
}

static inline enum status read_record(struct block *block, struct record *record, void *context)
{
    struct bytes header = record->line.content;
    char mark = block->columns.header_mark;
    if (header.size == 0 || header.data[0] != mark) {
        if (line_trim(header).size == 0)
            return STATUS_OK;
        return fail_with(STATUS_INVALID, "%s does not start with %c", text_quote(header).text,
                         mark);
    }
    struct scan scan = {record->line.next, block->text.data + block->text.size,
                        block->keys.data + block->keys.size, .n_lines = 1};
    enum status status = mark == '>' ? scan_bases(&scan, '>') : scan_fastq(&scan, block->ends_file);
    record->line.next = scan.at;
    record->n_lines = scan.n_lines;
    if (status != STATUS_OK && mark == '>')
        *(size_t *)context = scan.n_lines;
    if (status != STATUS_OK || !scan.at)
        return status;
    if (block->options->wants_names) {
        uint64_t digest = digest_name(header);
        buffer_append(&block->names, &digest, sizeof digest);
    }
    return format_take_record(block, record, (struct bytes){scan.bases, scan.n_bases});
}

static enum status parse_fasta(struct block *block)
{
    if (!buffer_reserve(&block->keys, block->text.size + ROW_PADDING_BYTES))
        return STATUS_NO_MEMORY;
    size_t n_sound_lines = 0; /* of a bad record, which may have millions */
    enum status status = format_walk(block, read_record, &n_sound_lines);
    block->n_lines += n_sound_lines;
    return status;
}

static enum status find_first_header(const struct keyfile_options *options,
                                     const struct file_head *head, struct columns *out)
{
    for (const char *at = head->text.data, *end = at + head->text.size; at < end;) {
        struct line line = line_at(at, end);
        char first = *line.content.data;
        if (first == '>' || first == '@') {
            out->header_mark = first;
            return STATUS_OK;
        }
        if (first == ';' || first == '#' || format_is_comment(options, line.content))
            out->n_skipped[SKIP_COMMENT]++;
        else if (line_trim(line.content).size > 0)
            return fail_with(STATUS_INVALID,
                             "%s opens neither FASTA nor FASTQ: give --format lines for a sequence "
                             "on each line, or --column for a table",
                             text_quote(line.content).text);
        at = line.next;
        out->header_start = out->header_end = (size_t)(at - head->text.data);
        out->n_header_lines++;
    }
    out->needs_more_lines = true;
    if (head->is_all && head->text.size > FORMAT_MAX_HEAD_BYTES)
        return fail_with(STATUS_INVALID, "no record starts in the first %s",
                         text_size(FORMAT_MAX_HEAD_BYTES).text);
    return STATUS_OK;
}

static size_t line_start(struct bytes text, const char *within)
{
    const char *feed = memrchr(text.data, '\n', (size_t)(within - text.data));
    return feed ? (size_t)(feed + 1 - text.data) : 0;
}

/* Wrapped qualities can pass for a record. The sequencer then joins the blocks again. */
static size_t find_end(const struct columns *columns, struct bytes text, bool starts_record)
{
    const char *end = text.data + text.size;
    for (size_t start = text.size; start > 0;) {
        const char *mark = memrchr(text.data, columns->header_mark, start);
        if (!mark)
            break;
        start = line_start(text, mark);
        struct scan scan = {text.data + start, .end = end};
        if (columns->header_mark == '>')
            return is_at(&scan, '>') ? start : text.size; /* for the parser to report */
        if (!is_at(&scan, '@'))
            continue;
        scan_line(&scan);
        bool is_sound = scan_fastq(&scan, false) == STATUS_OK;
        if (is_sound && scan.at)
            return (size_t)(scan.at - text.data);
        if (!is_sound && start == 0 && starts_record)
            return text.size;
    }
    return 0;
}

/* The rest goes on under a header of its own, from K - 1 bases before the cut. */
static bool start_rest(struct key_format format, const struct columns *columns, struct bytes text,
                       struct buffer *rest)
{
    const char *bases = memchr(text.data, '\n', text.size), *end = text.data + text.size, *at = end;
    if (columns->header_mark != '>' || !bases || memchr(bases, '>', (size_t)(end - bases)))
        return false;
    for (size_t n_bases = 0; n_bases + 1 < format.span && at > bases + 1;)
        n_bases += (uint8_t) * --at > ' ';
    if (at == bases + 1 || (uint8_t)end[-1] >= 0x80) /* within a byte-order mark */
        return false;
    buffer_append(rest, ">\n", 2);
    buffer_append(rest, at, (size_t)(end - at));
    return true;
}

const struct format format_fasta = {.find_columns = find_first_header,
                                    .parse = parse_fasta,
                                    .find_end = find_end,
                                    .start_rest = start_rest};
