/* line.h: one line of text, without the marks that editors put around it. */
#pragma once

#include "base/bytes.h"

struct line {
    struct bytes content;
    const char *next; /* just past its line feed */
};

/* The text up to `end` must finish with a line feed. A byte-order mark can start any line, since
 * files get concatenated. */
static inline struct line line_at(const char *start, const char *end)
{
    const char *feed = memchr(start, '\n', (size_t)(end - start));
    const char *stop = feed;
    while (stop > start && stop[-1] == '\r')
        stop--;
    while (*start == '\xef' && stop - start >= 3 && memcmp(start, "\xef\xbb\xbf", 3) == 0)
        start += 3;
    return (struct line){{start, (size_t)(stop - start)}, feed + 1};
}

static inline bool line_is_space(char c)
{
    return c == ' ' || c == '\t';
}

static inline struct bytes line_trim(struct bytes text)
{
    while (text.size > 0 && line_is_space(text.data[text.size - 1]))
        text.size--;
    while (text.size > 0 && line_is_space(text.data[0]))
        text = (struct bytes){text.data + 1, text.size - 1};
    return text;
}

static inline size_t line_count_byte(struct bytes text, char byte)
{
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++)
        count += text.data[i] == byte;
    return count;
}

static inline size_t line_count(struct bytes text)
{
    return line_count_byte(text, '\n');
}

/* One carriage return within a line may be a stray byte of a key. More are line ends. */
static inline bool line_hides_lines(struct bytes content)
{
    return line_count_byte(content, '\r') > 1;
}

#define LINE_MIXED_ENDS_ADVICE "if the line ends are mixed, pipe it through tr '\\r' '\\n'"
