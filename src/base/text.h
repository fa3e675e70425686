/* text.h: numbers from text, and users' bytes as text that is safe to show. */
#pragma once

#include "base/bytes.h"

/* Each takes the whole of `text` or fails, and fails on overflow. No spaces. */
bool text_to_u64(struct bytes text, uint64_t *out);
bool text_to_i64(struct bytes text, int64_t *out);
bool text_to_double(struct bytes text, double *out); /* finite values only */

/* Returned by value, so that `text_quote(name).text` can be a printf argument. */
struct short_text {
    char text[160];
};

/* 'like this', with \xNN for all but printable ASCII, and cut with "..." if long. */
struct short_text text_quote(struct bytes text);
struct short_text text_decimal(uint64_t value);
struct short_text text_size(uint64_t size_bytes); /* "1.50 GiB" */
