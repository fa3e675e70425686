/* report.h: named values, printed as a table for people or as JSON. */
#pragma once

#include "base/bytes.h"
#include "base/status.h"

struct report_row {
    const char *name;
    enum { REPORT_TEXT, REPORT_COUNT, REPORT_BYTES, REPORT_REAL } type;
    const char *text;
    uint64_t count; /* or bytes */
    double real;
};

enum status report_print(const struct report_row *rows, size_t n_rows, bool is_json);
