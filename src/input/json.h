/* json.h: where one field lies in a line of JSON, and what its string says. */
#pragma once

#include "base/buffer.h"

enum { JSON_PADDING_BYTES = 16 }; /* that may be read past a line */

/* Set the names and zero the rest. One thread may use it at a time. */
struct json_reader {
    const char *name;       /* may be a path, "user.id" */
    const char *other_name; /* to look out for at the top level, or NULL */

    struct yajl_handle_t *parser;
    struct json_search *search;
    struct buffer relaxed;
};

struct json_field {
    enum { JSON_STRING, JSON_NUMBER, JSON_NULL, JSON_OTHER } type;
    struct bytes raw; /* a number; or the rest of the line, from just past a string's first quote */
    const char *closing_brace;
    bool has_other;
};

/* Fails unless the line is one object that has the field. A repeated name has its last value. */
enum status json_find(struct json_reader *reader, struct bytes line, struct json_field *out);
void json_reader_free(struct json_reader *reader);

/* Moves the front of `raw`, a string that json_find() gave, to `out` with its escapes undone. Stops
 * before the closing quote and, if `by_line`, before a line feed that is not the first character.
 * Returns false if there was half a surrogate pair, which is encoded like any other code point. */
bool json_unescape(struct bytes *raw, bool by_line, struct buffer *out);
