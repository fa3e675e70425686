/* doubts.h: signs, within one line, that its bytes are not the key that was meant.
 *
 * Each is cheap enough to look for on every line. survey.h has those that take many lines. */
#pragma once

#include "input/keyfile.h"
#include "input/line.h"

/* doubts_check_line() passes all lines without one of these bytes and without a doubtful edge. */
#define DOUBTS_BYTES '\t', '\r', '\0', '#'

enum { DOUBT_FIRST = 1, DOUBT_LAST = 2 };
extern const uint8_t doubts_by_edge[256];

/* True, too, where line_trim_wide() would take something off. */
static inline bool doubts_has_edge(struct bytes line)
{
    return (doubts_by_edge[(uint8_t)line.data[0]] & DOUBT_FIRST) |
           (doubts_by_edge[(uint8_t)line.data[line.size - 1]] & DOUBT_LAST);
}

/* What to say of a line, not empty, that opens JSON, HTML or XML; otherwise NULL. */
const char *doubts_name_document(struct bytes line);

/* For a line of a list whose format was not given, once it is trimmed. */
enum status doubts_check_line(const struct keyfile_options *options, struct bytes line);

/* As in "bad.example # note". */
bool doubts_is_host_and_note(struct bytes text);

/* As pandas writes the integers of a column that has a gap. */
static inline bool doubts_is_whole_float(struct bytes key)
{
    if (!line_ends_with(key, ".0"))
        return false;
    struct bytes digits = line_after(key, key.data[0] == '-');
    return digits.size > 2 && line_span(digits, LINE_DIGITS) == digits.size - 2;
}

enum status doubts_fail(struct bytes line, const char *cause); /* and offers --format lines */
enum status doubts_fail_float(const struct keyfile_options *options, struct bytes key);
enum status doubts_fail_spaces(struct bytes key, const char *option_to_keep);
enum status doubts_fail_comment(struct bytes line, const char *option_to_keep);

/* Adds the likely cause to the message about a hex or int key that does not decode. */
enum status doubts_explain_bad_key(struct bytes key, bool may_be_row, bool may_be_header);
