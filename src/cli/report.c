/* report.c: a table is printed a row at a time; JSON is gathered by json-c. */
#include "cli/report.h"

#include <inttypes.h>
#include <json.h>
#include <stdio.h>

#include "base/text.h"

static void print_row(const struct report_row *row)
{
    printf("%-22s", row->name);
    if (row->type == REPORT_TEXT)
        puts(row->text);
    else if (row->type == REPORT_REAL)
        printf("%.4g\n", row->real);
    else if (row->type == REPORT_BYTES && row->count >= KiB)
        printf("%" PRIu64 " (%s)\n", row->count, text_size(row->count).text);
    else
        printf("%" PRIu64 "\n", row->count);
}

static bool add_row(struct json_object *object, const struct report_row *row)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.15g", row->real);
    struct json_object *value = row->type == REPORT_TEXT ? json_object_new_string(row->text)
                                : row->type == REPORT_REAL
                                    ? json_object_new_double_s(row->real, digits)
                                    : json_object_new_uint64(row->count);
    if (value && json_object_object_add(object, row->name, value) == 0)
        return true;
    json_object_put(value);
    return false;
}

enum status report_print(const struct report_row *rows, size_t n_rows, bool is_json)
{
    if (!is_json) {
        for (size_t i = 0; i < n_rows; i++)
            print_row(&rows[i]);
        return STATUS_OK;
    }
    struct json_object *object = json_object_new_object();
    bool is_whole = object != NULL;
    for (size_t i = 0; is_whole && i < n_rows; i++)
        is_whole = add_row(object, &rows[i]);
    int flags = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED;
    const char *text = is_whole ? json_object_to_json_string_ext(object, flags) : NULL;
    if (text)
        puts(text);
    json_object_put(object);
    return text ? STATUS_OK : fail_no_memory();
}
