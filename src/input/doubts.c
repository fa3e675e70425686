/* doubts.c: each sign, with the words that say how to settle it. */
#include "input/doubts.h"

#include "input/columns.h"

__extension__ const uint8_t doubts_by_edge[256] = {
    [' '] = DOUBT_FIRST | DOUBT_LAST,
    ['"'] = DOUBT_FIRST,
    ['{'] = DOUBT_FIRST,
    ['<'] = DOUBT_FIRST,
    [','] = DOUBT_LAST,
    [';'] = DOUBT_LAST,
    /* The ends of wide spaces. */
    [0xc2] = DOUBT_FIRST,
    [0xe2] = DOUBT_FIRST,
    [0xe3] = DOUBT_FIRST,
    [0x80 ... 0x8b] = DOUBT_LAST,
    [0xa0] = DOUBT_LAST,
    [0xaf] = DOUBT_LAST,
};

static bool starts_with_word(struct bytes line, const char *word)
{
    return bytes_is_word((struct bytes){line.data, min_u64(line.size, strlen(word))}, word);
}

static bool is_json_object(struct bytes line)
{
    return line_starts_with(line, "{") && line_span(line_trim(line_after(line, 1)), "\"'") > 0 &&
           memchr(line.data, ':', line.size);
}

static bool opens_markup(struct bytes line)
{
    return line.data[0] == '<' &&
           (starts_with_word(line, "<!doctype ") || starts_with_word(line, "<html>") ||
            starts_with_word(line, "<html ") || starts_with_word(line, "<?xml "));
}

/* In a list of n-grams, a quote is a word of its own. */
static bool is_quoted_cell(struct bytes line)
{
    return line.size >= 2 && line.data[0] == '"' && line.data[1] != ' ' &&
           line_ends_with(line, "\"");
}

bool doubts_is_host_and_note(struct bytes text)
{
    struct bytes key = line_before_comment(line_trim(text), "#");
    return key.size < line_trim(text).size && memchr(key.data, '.', key.size) &&
           !memchr(key.data, ' ', key.size);
}

/* Not a hashtag, nor "Store #12" or "House # 8". */
static bool has_comment(struct bytes line)
{
    struct bytes key = line_before_comment(line, "#"), note = line_trim(line_after(line, key.size));
    if (note.size == 0)
        return false;
    if (key.size == 0)
        return line_opens_as_comment(line) || line_find_any(line, " \t");
    bool is_number = line_span(line_trim(line_after(note, 1)), LINE_DIGITS) > 0;
    return doubts_is_host_and_note(line) || (line_opens_as_comment(note) && !is_number);
}

const char *doubts_name_document(struct bytes line)
{
    if (is_json_object(line))
        return "is JSON: give --field NAME";
    return opens_markup(line)
               ? "is HTML or XML, perhaps from a failed download: give a list of keys"
               : NULL;
}

enum status doubts_fail(struct bytes line, const char *cause)
{
    return fail_with(STATUS_INVALID, "%s %s, or --format lines if each whole line is a key",
                     text_quote(line).text, cause);
}

enum status doubts_check_line(const struct keyfile_options *options, struct bytes line)
{
    const char *document = doubts_name_document(line);
    if (memchr(line.data, '\0', line.size))
        return doubts_fail(
            line, "has a NUL byte, so this may not be text: convert it, as with tr '\\0' '\\n'");
    if (memchr(line.data, '\r', line.size))
        return doubts_fail(line, "has a carriage return within it: " LINE_MIXED_ENDS_ADVICE);
    if (document)
        return doubts_fail(line, document);
    if (!options->comment && has_comment(line))
        return doubts_fail_comment(line, "--format lines");
    if (memchr(line.data, '\t', line.size))
        return doubts_fail(line, "has a tab, so it seems to have columns: give --column NAME or "
                                 "NUMBER (with --separator ' ' if spaces part them too)");
    if (is_quoted_cell(line) || line_ends_with(line, ",,") || line_ends_with(line, ";;"))
        return doubts_fail(line, "seems to be a row of a table: give --column NAME or NUMBER");
    return STATUS_OK;
}

enum status doubts_fail_float(const struct keyfile_options *options, struct bytes key)
{
    return fail_with(STATUS_INVALID,
                     "%s as text is another key than the integer: %s --keys int, or give --keys "
                     "text to take it as it is",
                     text_quote(key).text,
                     options->type_is_stored ? "build the filter with" : "give");
}

enum status doubts_fail_spaces(struct bytes key, const char *option_to_keep)
{
    enum { COUNT_BYTES = 8 }; /* as uniq -c pads it, with the space after it */
    struct bytes count = line_after(key, line_span(key, " "));
    struct bytes rest = line_after(count, line_span(count, LINE_DIGITS));
    if (rest.size < count.size && key.size - rest.size == COUNT_BYTES - 1 &&
        line_starts_with(rest, " "))
        return fail_with(STATUS_INVALID,
                         "%s starts with a count, as from uniq -c: pipe it through cut -c9-, or "
                         "give %s to keep it",
                         text_quote(key).text, option_to_keep);
    return fail_with(STATUS_INVALID,
                     "%s has a space at one end: give --trim to drop it, or %s to keep it",
                     text_quote(key).text, option_to_keep);
}

enum status doubts_fail_comment(struct bytes line, const char *option_to_keep)
{
    return fail_with(STATUS_INVALID,
                     "%s seems to hold a comment: give --comment '#' to drop it, or %s to keep it",
                     text_quote(line).text, option_to_keep);
}

/* The mark between the groups of a key such as 1,234,567 or AA:BB:CC, or 0. */
static char find_group_mark(struct bytes key)
{
    key = line_after(key, line_span(key, "+-"));
    size_t first_size = line_span(key, LINE_HEX_DIGITS);
    struct bytes rest = line_after(key, first_size);
    if (first_size == 0 || first_size > 4 || line_span(rest, ",.:-_' ") == 0)
        return 0;
    char mark = rest.data[0];
    size_t size = line_span(line_after(rest, 1), LINE_HEX_DIGITS);
    bool is_thousands = size == 3 && first_size <= 3;
    if (!is_thousands && (size != first_size || size % 2 != 0 || strchr(",.", mark)))
        return 0;
    while (rest.size > 0 && rest.data[0] == mark &&
           line_span(line_after(rest, 1), LINE_HEX_DIGITS) == size)
        rest = line_after(rest, 1 + size);
    if (rest.size > 0)
        return 0;
    return mark;
}

enum status doubts_explain_bad_key(struct bytes key, bool may_be_row, bool may_be_header)
{
    char mark = find_group_mark(key);
    const char *advice = NULL;
    if (mark)
        return fail_with(STATUS_INVALID,
                         "%s (if %s only groups its digits, let tr -d take that out%s)",
                         status_message(), text_quote((struct bytes){&mark, 1}).text,
                         may_be_row ? "; if it parts two values, give --format csv" : "");
    size_t n_digits = line_span(key, LINE_HEX_DIGITS);
    if (may_be_row && n_digits >= 32 - RANGE_DIGITS && line_span(line_after(key, n_digits), ":"))
        advice = "for Pwned Passwords give --format hibp, and for other lists --separator :";
    else if (may_be_row && is_json_object(key))
        advice = "for JSON lines, give --field NAME";
    else if (may_be_row && line_find_any(key, COLUMNS_SEPARATORS ":\" "))
        advice = "for a line with columns, give --column and --separator";
    else if (may_be_header)
        advice = "if this line is a header, give --column NAME";
    return advice ? fail_with(STATUS_INVALID, "%s (%s)", status_message(), advice) : STATUS_INVALID;
}
