/* format.c: the table of formats, and of what is none of them. */
#include "input/format.h"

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
    if (head.size >= 4 && !memchr(c, '\n', 3) && !c[0] == !c[2] && !c[1] == !c[3] && !c[0] != !c[1])
        return fail_with(STATUS_INVALID,
                         "this is UTF-16 text without a byte-order mark: pipe it through "
                         "iconv -f UTF-16%s -t UTF-8",
                         c[0] ? "LE" : "BE");
    return STATUS_OK;
}
