/* format.c: the table of formats, and the steps that they share. */
#include "input/format.h"

#include "input/doubts.h"
#include "input/survey.h"

const struct format *const formats[N_FORMATS] = {
    [FORMAT_LINES] = &format_lines,
    [FORMAT_CSV] = &format_csv,
    [FORMAT_JSONL] = &format_jsonl,
    [FORMAT_HIBP] = &format_hibp,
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
    if (head.size >= 4 && !c[0] == !c[2] && !c[1] == !c[3] && !c[0] != !c[1])
        return fail_with(STATUS_INVALID,
                         "this is UTF-16 text without a byte-order mark: pipe it through "
                         "iconv -f UTF-16%s -t UTF-8",
                         c[0] ? "LE" : "BE");
    return STATUS_OK;
}

enum status format_take_value(struct block *block, struct record *record, struct bytes value)
{
    bool is_text = block->format.type == KEY_TEXT;
    enum trimming trimming = is_text ? block->layout.trimming : SPACES_TRIMMED;
    if (value.size > 0 && trimming != SPACES_KEPT && line_may_need_wide_trim(value)) {
        struct bytes trimmed = line_trim_wide(value);
        if (trimming == SPACES_STOP && trimmed.size != value.size && trimmed.size > 0)
            return doubts_fail_spaces(value, "--no-trim");
        value = trimmed;
    }
    if (value.size == 0)
        return format_skip(block, SKIP_EMPTY);
    if (is_text && !block->options->type_is_given && doubts_is_whole_float(value))
        return doubts_fail_float(block->options, value);
    survey_sample(block, value);
    return format_take_key(block, record, value);
}
