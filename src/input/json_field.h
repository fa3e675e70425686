/* json_field.h: one field of a JSON object, exactly as it was written. */
#pragma once

#include <json.h>
#include <locale.h>

#include "base/buffer.h"

/* For the thread that opens it, which has the C locale until it closes it. */
struct json_reader {
    struct json_tokener *tokener;
    locale_t locale, earlier_locale;
    struct buffer value;
};

enum status json_reader_open(struct json_reader *reader); /* close it even if this fails */
void json_reader_close(struct json_reader *reader);

/* Gives a string's content, a number's digits, or nothing for null, valid until the reader's next
 * use. `name` may be a path such as "user.id". */
enum status json_field_read(struct json_reader *reader, struct bytes line, const char *name,
                            struct bytes *out);
