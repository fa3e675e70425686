/* survey.c: telling a list of keys from the files that are mistaken for one. */
#include "input/survey.h"

#include <ctype.h>

#include "input/doubts.h"

enum { MAX_SAMPLE_BYTES = 1024 }; /* of one key */

struct sample {
    struct bytes keys[SURVEY_KEYS];
    size_t n_keys;
};

static bool doubts_format(const struct keyfile_options *options)
{
    return options->file_format == FORMAT_LINES && !options->file_format_is_given;
}

bool survey_is_needed(const struct keyfile_options *options)
{
    if (options->format.type != KEY_TEXT)
        return false;
    if (options->file_format == FORMAT_LINES)
        return doubts_format(options);
    return !options->type_is_given;
}

void survey_add_sample(struct block *block, struct bytes key)
{
    size_t size = min_u64(key.size, MAX_SAMPLE_BYTES);
    const char *feed = memchr(key.data, '\n', size);
    buffer_append(&block->sample, key.data, feed ? (size_t)(feed - key.data) : size);
    buffer_append(&block->sample, "\n", 1);
    block->n_samples_wanted--;
}

/* The first key that passes, if over half of them do. The first of all may be a header. */
static const struct bytes *find_common(const struct sample *sample, bool (*test)(struct bytes))
{
    const struct bytes *first = NULL;
    size_t n_passed = 0;
    for (size_t i = 0; i < sample->n_keys; i++)
        if (test(sample->keys[i]) && n_passed++ == 0)
            first = &sample->keys[i];
    return 2 * n_passed > sample->n_keys - (first != sample->keys) ? first : NULL;
}

/* The size of the MD5, SHA-1 or SHA-2 that the key starts with, or 0. */
static size_t hash_size(struct bytes key)
{
    size_t lead = line_starts_with(key, "0x") ? 2 : line_starts_with(key, "\\");
    key = line_after(key, lead);
    size_t size = line_span(key, LINE_HEX_DIGITS);
    bool fits = size == 32 || size == 40 || size == 56 || size == 64 || size == 96 || size == 128;
    return fits && line_span(key, LINE_DIGITS) < size ? lead + size : 0;
}

static bool is_hash(struct bytes key)
{
    return key.size > 0 && hash_size(key) == key.size;
}

/* As SQL Server and macOS write them. Nearly all other programs write lower case. */
static bool is_upper_case_uuid(struct bytes key)
{
    return key.size == 36 && line_span(key, LINE_DIGITS "ABCDEF-") == key.size &&
           line_count_byte(key, '-') == 4 && line_find_any(key, "ABCDEF");
}

/* As in openssl's "SHA1(name)= 3f...", or PostgreSQL's "\x3f...". */
static bool is_labelled_hash(struct bytes key)
{
    const char *label = memmem(key.data, key.size, "= ", 2);
    size_t start = label ? (size_t)(label - key.data) : 0;
    return (label || line_starts_with(key, "\\x")) && is_hash(line_after(key, start + 2));
}

static bool is_checksum_line(struct bytes line)
{
    size_t size = hash_size(line);
    return size > 0 && line_span(line_after(line, size), ": ") > 0;
}

static bool is_range_line(struct bytes line)
{
    size_t size = line_span(line, LINE_HEX_DIGITS);
    return (size == 40 - RANGE_DIGITS || size == 32 - RANGE_DIGITS) &&
           line_starts_with(line_after(line, size), ":");
}

/* An address and a name. A line of a web server's log has more. */
static bool is_hosts_line(struct bytes line)
{
    struct bytes address = {line.data, line_span(line, LINE_HEX_DIGITS ".:")};
    struct bytes rest = line_after(line, address.size), name = line_trim(rest);
    return (line_count_byte(address, '.') == 3 || memmem(address.data, address.size, "::", 2)) &&
           name.size > 0 && name.size < rest.size && !line_find_any(name, "\"[/");
}

static bool has_several_hosts(struct bytes line)
{
    line = line_before_comment(line, "#");
    return is_hosts_line(line) &&
           line_find_any(line_trim(line_after(line, line_span(line, LINE_HEX_DIGITS ".:"))), " \t");
}

/* As in "a@x.com:secret". Not "git@host.org:path/name". */
static bool is_address_and_more(struct bytes line)
{
    const char *stop = line_find_any(line, ":");
    struct bytes address = {line.data, stop ? (size_t)(stop - line.data) : 0};
    return line_count_byte(address, '@') == 1 && line_find_any(address, ".") &&
           !line_find_any(address, " ,;|") && !line_find_any(line, "/");
}

/* As under the header of a table that psql, mysql or Markdown has drawn: ---+--- or |---|. */
static bool is_rule(struct bytes line)
{
    return line_span(line, "-+|: ") == line.size && memmem(line.data, line.size, "---", 3) &&
           line_find_any(line, "+| ");
}

/* Not the <s> and </s> that mark sentences in n-grams, nor <an@address>. */
static bool is_markup(struct bytes line)
{
    return line_starts_with(line, "<") && !line_starts_with(line, "<s>") &&
           !line_starts_with(line, "</s>") && memmem(line.data, line.size, "</", 2);
}

static bool is_json_document(const struct sample *sample)
{
    struct bytes first = sample->keys[0];
    size_t n_brackets = line_span(first, "[{ ");
    if (n_brackets < first.size)
        return n_brackets > 0 && first.data[n_brackets] == '"';
    return sample->n_keys > 1 && line_span(line_trim(sample->keys[1]), "\"{[" LINE_DIGITS) > 0;
}

static bool is_sequence_file(const struct sample *sample)
{
    if (sample->n_keys < 2)
        return false;
    struct bytes sequence = sample->keys[1];
    for (size_t i = 0; i < sequence.size; i++)
        if (!isalpha((unsigned char)sequence.data[i]) && !strchr("*-.", sequence.data[i]))
            return false;
    return line_starts_with(sample->keys[0], ">") ||
           (line_starts_with(sample->keys[0], "@") && sample->n_keys > 2 &&
            line_starts_with(sample->keys[2], "+"));
}

/* With a space after each separator, it takes short cells that are more than "Lee, Ann". */
static bool has_cells(struct bytes line, char separator)
{
    size_t n_separators = 0;
    if (line_starts_with(line, "||")) /* an ad blocker's rule */
        return false;
    for (size_t i = 0; i < line.size; i++)
        if (line.data[i] == separator) {
            if (i + 1 < line.size ? line.data[i + 1] != ' ' : i == 0 || line.data[i - 1] != ' ')
                return true;
            n_separators++;
        }
    return n_separators > 0 && line_count_byte(line, ' ') <= 2 * n_separators &&
           line.data[0] != separator &&
           (n_separators > 1 || line_find_any(line, "@\"" LINE_DIGITS));
}

/* How many usual names of columns are among its cells, if it has several. */
static size_t count_names(struct bytes line, char separator)
{
    size_t n_names = 0;
    static const char *const usual[] = {"id",  "name", "email", "mail",   "url",
                                        "key", "word", "user",  "domain", "password"};
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        for (const char *cell = line.data, *end = cell + line.size, *stop; cell < end;
             cell = stop + 1) {
            stop = memchr(cell, separator, (size_t)(end - cell));
            stop = stop ? stop : end;
            if (bytes_is_word(line_trim((struct bytes){cell, (size_t)(stop - cell)}), usual[i])) {
                n_names += cell > line.data || stop < end;
                break;
            }
        }
    return n_names;
}

/* Most lines have cells. URLs often hold a separator, so they count only below another row, or if
 * nearly all of several do. Titles above a header do not count. */
static bool is_table(const struct sample *sample, char separator)
{
    size_t n_rows = 0, n_urls = 0, first = 0;
    while (first + 1 < sample->n_keys &&
           !memchr(sample->keys[first].data, separator, sample->keys[first].size))
        first++;
    bool has_header = count_names(sample->keys[first], separator) > 0;
    size_t n_lines = sample->n_keys - (has_header && first + 1 < sample->n_keys ? first : 0);
    for (size_t i = 0; i < sample->n_keys; i++) {
        struct bytes line = sample->keys[i];
        bool is_url = line_starts_with(line, "http://") || line_starts_with(line, "https://");
        if (has_header ? memchr(line.data, separator, line.size) != NULL
                       : has_cells(line, separator))
            ++*(is_url && n_rows == 0 ? &n_urls : &n_rows);
        else if (i == 0 && !is_url && sample->n_keys > 1 && has_cells(sample->keys[1], separator))
            n_rows += memchr(line.data, separator, line.size) != NULL; /* "n, city" */
    }
    if (n_rows + n_urls < 2)
        return n_rows == sample->n_keys;
    return 2 * n_rows > n_lines || 10 * (n_rows + n_urls) >= 9 * n_lines;
}

/* Spaces and colons are common in keys, so it takes a header with two names to make them part
 * cells. */
static bool is_titled_table(const struct sample *sample, char separator)
{
    size_t n_rows = 0;
    for (size_t i = 1; i < sample->n_keys; i++)
        n_rows += line_count_byte(sample->keys[i], separator) > 0;
    return count_names(sample->keys[0], separator) >= 2 && n_rows > 0 &&
           n_rows == sample->n_keys - 1;
}

static enum status check_format(const struct sample *sample)
{
    struct bytes first = sample->keys[0];
    const struct bytes *line;
    if (is_sequence_file(sample))
        return doubts_fail(first,
                           "opens FASTA or FASTQ: that needs a filter built with --keys kmers:K");
    if (is_json_document(sample))
        return doubts_fail(first, "opens JSON: give --field NAME for an object on each line, as "
                                  "jq -c '.[]' writes them");
    for (size_t i = 0; i < sample->n_keys; i++)
        if (line_starts_with(first, "<") && is_markup(line_trim(sample->keys[i])))
            return doubts_fail(first, "opens HTML or XML: give a list of keys");
    for (size_t i = 0; i < min_u64(sample->n_keys, 2); i++)
        if (is_rule(sample->keys[i]))
            return doubts_fail(first,
                               "opens a table that is drawn for the screen: export it as CSV, "
                               "and give --column NAME");
    if ((line = find_common(sample, is_range_line)))
        return doubts_fail(*line, "is from a range of Pwned Passwords: give --format hibp");
    if ((line = find_common(sample, is_checksum_line)))
        return doubts_fail(*line, "is a hash and more: give --keys hex with --separator : or ' '");
    if ((line = find_common(sample, is_address_and_more)))
        return doubts_fail(*line, "is an address and more: give --separator : and --column NUMBER");
    if ((line = find_common(sample, has_several_hosts)))
        return doubts_fail(*line,
                           "has several keys: put each on a line, as with tr -s ' \\t' '\\n'");
    if ((line = find_common(sample, is_hosts_line)))
        return doubts_fail(*line,
                           "is from a hosts file: give --separator ' ' --column 2 --comment '#'");
    for (const char *separator = COLUMNS_SEPARATORS; *separator; separator++)
        if (is_table(sample, *separator))
            return doubts_fail(first, "seems to open a table: give --column NAME or NUMBER");
    if (is_titled_table(sample, ':') || is_titled_table(sample, ' '))
        return doubts_fail(first, "seems to open a table: give --separator and --column NAME");
    return STATUS_OK;
}

/* As a spreadsheet shows a long number: 1.23457E+11. */
static bool is_rounded_number(struct bytes key)
{
    struct bytes rest = line_after(key, line_span(key, LINE_DIGITS "."));
    return key.size > 2 && key.data[1] == '.' && line_starts_with(rest, "E+") && rest.size == 4 &&
           line_span(line_after(rest, 2), LINE_DIGITS) == 2;
}

/* As SQL and Python write strings, and as ="007" keeps a spreadsheet from dropping zeros. */
static bool is_wrapped(struct bytes key)
{
    return key.size > 2 && ((line_starts_with(key, "'") && line_ends_with(key, "'")) ||
                            (line_starts_with(key, "=\"") && line_ends_with(key, "\"")));
}

static enum status check_type(const struct keyfile_options *options, const struct sample *sample)
{
    const struct bytes *key;
    if ((key = find_common(sample, is_rounded_number)))
        return fail_with(STATUS_INVALID,
                         "%s seems to have lost digits in a spreadsheet: export the column in "
                         "full, or give --keys text to take it as it is",
                         text_quote(*key).text);
    if ((key = find_common(sample, doubts_is_whole_float)))
        return doubts_fail_float(options, *key);
    if ((key = find_common(sample, is_wrapped)))
        return fail_with(STATUS_INVALID,
                         "%s is wrapped in quotes, which would be part of the key: take them off, "
                         "or give --keys text to keep them",
                         text_quote(*key).text);
    if (options->type_is_stored)
        return STATUS_OK;
    if ((key = find_common(sample, is_labelled_hash)))
        return fail_with(STATUS_INVALID,
                         "%s ends in a hash: take off what comes before it and give --keys hex, or "
                         "give --keys text to take it as it is",
                         text_quote(*key).text);
    if ((key = find_common(sample, is_hash)) || (key = find_common(sample, is_upper_case_uuid)))
        return fail_with(
            STATUS_INVALID,
            "%s is a hash or UUID, which as text would miss in the other letter case: give "
            "--keys hex, or --keys text to take it as it is",
            text_quote(*key).text);
    return STATUS_OK;
}

enum status survey_take(struct survey *survey, const struct block *block)
{
    buffer_append(&survey->sample, block->sample.data, block->sample.size);
    if (survey->sample.failed)
        return fail_no_memory();
    survey->n_keys += line_count(buffer_bytes(&block->sample));
    survey->is_over =
        survey->n_keys >= SURVEY_KEYS || block->ends_file || block->status != STATUS_OK;
    if (!survey->is_over || survey->n_keys == 0)
        return STATUS_OK;

    struct sample sample = {.n_keys = min_u64(survey->n_keys, SURVEY_KEYS)};
    const char *at = survey->sample.data;
    for (size_t i = 0; i < sample.n_keys; i++) {
        const char *feed = rawmemchr(at, '\n');
        sample.keys[i] = (struct bytes){at, (size_t)(feed - at)};
        at = feed + 1;
    }
    const struct keyfile_options *options = block->options;
    enum status status = doubts_format(options) ? check_format(&sample) : STATUS_OK;
    return status == STATUS_OK && !options->type_is_given ? check_type(options, &sample) : status;
}
