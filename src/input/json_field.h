/* json_field.h: one field of a JSON object. One thread may use a parser at a time. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { JSON_PADDING_BYTES = 64 };

struct json_parser;

struct json_parser *json_parser_new(void);
void json_parser_free(struct json_parser *parser); /* NULL is fine */

struct json_field {
    size_t n_matches;
    /* A string's content, a number as it is written, nothing for null, and NULL for any other
     * value. Valid until the parser's next use. */
    const char *text;
    size_t size;
};

/* `name` may be a path such as "user.id". JSON_PADDING_BYTES after the text must be readable.
 * Returns NULL, or why the text is not an object. */
const char *json_field_find(struct json_parser *parser, const char *text, size_t size,
                            const char *name, struct json_field *out);

#ifdef __cplusplus
}
#endif
