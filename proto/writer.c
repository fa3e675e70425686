/* writer.c: RESP 2 and 3 encoding. */
#include "proto/writer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bitmap.h"

static const char booleans[2][2][RESP_BOOLEAN_BYTES + 1] = {{":0\r\n", ":1\r\n"},
                                                            {"#f\r\n", "#t\r\n"}};

static void write_line(struct resp_writer *writer, char type, const char *text, size_t size)
{
    char *to = buffer_extend(writer->out, size + 3);
    if (!to)
        return;
    to[0] = type;
    for (size_t i = 0; i < size; i++)
        to[i + 1] = (char)(text[i] == '\r' || text[i] == '\n' ? ' ' : text[i]);
    to[size + 1] = '\r';
    to[size + 2] = '\n';
}

/* snprintf would cost more than the lookup that the number announces. */
static void write_number(struct resp_writer *writer, char type, int64_t value)
{
    char line[RESP_MAX_HEADER_BYTES];
    char *start = line + sizeof line;
    *--start = '\n';
    *--start = '\r';
    uint64_t rest = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
    do
        *--start = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
        *--start = '-';
    *--start = type;
    buffer_append(writer->out, start, (size_t)(line + sizeof line - start));
}

void resp_simple(struct resp_writer *writer, const char *text)
{
    write_line(writer, '+', text, strlen(text));
}

void resp_error(struct resp_writer *writer, const char *format, ...)
{
    char text[STATUS_MESSAGE_BYTES + 64];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    write_line(writer, '-', text, strlen(text));
}

void resp_integer(struct resp_writer *writer, int64_t value)
{
    write_number(writer, ':', value);
}

void resp_bulk_header(struct resp_writer *writer, size_t size)
{
    write_number(writer, '$', (int64_t)size);
}

char *resp_bulk_space(struct resp_writer *writer, size_t size)
{
    resp_bulk_header(writer, size);
    char *space = buffer_extend(writer->out, size + 2);
    if (space) {
        space[size] = '\r';
        space[size + 1] = '\n';
    }
    return space;
}

void resp_bulk(struct resp_writer *writer, struct bytes value)
{
    char *space = resp_bulk_space(writer, value.size);
    if (space && value.size > 0)
        memcpy(space, value.data, value.size);
}

void resp_array(struct resp_writer *writer, size_t n_items)
{
    write_number(writer, '*', (int64_t)n_items);
}

void resp_map(struct resp_writer *writer, size_t n_pairs)
{
    if (writer->version == RESP3)
        write_number(writer, '%', (int64_t)n_pairs);
    else
        resp_array(writer, 2 * n_pairs);
}

void resp_set(struct resp_writer *writer, size_t n_items)
{
    write_number(writer, writer->version == RESP3 ? '~' : '*', (int64_t)n_items);
}

void resp_push(struct resp_writer *writer, size_t n_items)
{
    write_number(writer, writer->version == RESP3 ? '>' : '*', (int64_t)n_items);
}

void resp_null(struct resp_writer *writer)
{
    if (writer->version == RESP3)
        write_line(writer, '_', "", 0);
    else
        write_number(writer, '$', -1);
}

void resp_boolean(struct resp_writer *writer, bool value)
{
    buffer_append(writer->out, booleans[writer->version == RESP3][value], RESP_BOOLEAN_BYTES);
}

void resp_format_booleans(char *to, enum resp_version version, const uint8_t *bitmap,
                          size_t first_bit, size_t n_bits)
{
    const char(*words)[RESP_BOOLEAN_BYTES + 1] = booleans[version == RESP3];
    for (size_t i = 0; i < n_bits; i++, to += RESP_BOOLEAN_BYTES)
        memcpy(to, words[bitmap_get(bitmap, first_bit + i)], RESP_BOOLEAN_BYTES);
}

void resp_booleans(struct resp_writer *writer, const uint8_t *bitmap, size_t n_bits)
{
    char *to = buffer_extend(writer->out, n_bits * RESP_BOOLEAN_BYTES);
    if (to)
        resp_format_booleans(to, writer->version, bitmap, 0, n_bits);
}

void resp_double(struct resp_writer *writer, double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.15g", value); /* 0.001 stays 0.001 */
    if (strtod(text, NULL) != value)
        snprintf(text, sizeof text, "%.17g", value);
    if (writer->version == RESP3)
        write_line(writer, ',', text, strlen(text));
    else
        resp_bulk(writer, bytes_of(text));
}

void resp_verbatim(struct resp_writer *writer, struct bytes text)
{
    if (writer->version != RESP3) {
        resp_bulk(writer, text);
        return;
    }
    write_number(writer, '=', (int64_t)text.size + 4);
    buffer_append(writer->out, "txt:", 4);
    buffer_append(writer->out, text.data, text.size);
    buffer_append(writer->out, "\r\n", 2);
}
