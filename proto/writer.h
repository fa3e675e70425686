/* writer.h: appends RESP values to a buffer, whose `failed` flag reports lack of room. */
#pragma once

#include "base/buffer.h"

enum resp_version { RESP2 = 2, RESP3 = 3 };

enum { RESP_MAX_HEADER_BYTES = 24, RESP_BOOLEAN_BYTES = 4 };

struct resp_writer {
    struct buffer *out;
    enum resp_version version;
};

void resp_simple(struct resp_writer *writer, const char *text);
/* The text starts with its code, such as ERR. Line breaks become spaces. */
void resp_error(struct resp_writer *writer, const char *format, ...) PRINTF_LIKE(2);
void resp_integer(struct resp_writer *writer, int64_t value);
void resp_bulk(struct resp_writer *writer, struct bytes value);
/* A bulk string for the caller to fill before the buffer next grows; NULL if there is no room. */
char *resp_bulk_space(struct resp_writer *writer, size_t size);
void resp_bulk_header(struct resp_writer *writer, size_t size); /* the caller sends bytes, CRLF */
void resp_array(struct resp_writer *writer, size_t n_items);

/* RESP3's types. RESP2 gets what Redis gives in their place. */
void resp_map(struct resp_writer *writer, size_t n_pairs);
void resp_set(struct resp_writer *writer, size_t n_items);
void resp_push(struct resp_writer *writer, size_t n_items);
void resp_null(struct resp_writer *writer);
void resp_boolean(struct resp_writer *writer, bool value);
void resp_booleans(struct resp_writer *writer, const uint8_t *bitmap,
                   size_t n_bits); /* no header */
void resp_double(struct resp_writer *writer, double value);
void resp_verbatim(struct resp_writer *writer, struct bytes text);

/* Fills RESP_BOOLEAN_BYTES for each bit, in space that the caller has set aside. */
void resp_format_booleans(char *to, enum resp_version version, const uint8_t *bitmap,
                          size_t first_bit, size_t n_bits);
