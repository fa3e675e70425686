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

/* Also takes off the spaces that come with text pasted from web pages, such as no-break ones. */
struct bytes line_trim_wide(struct bytes text);

static inline bool line_may_need_wide_trim(struct bytes text)
{
    return (signed char)text.data[0] <= ' ' || (signed char)text.data[text.size - 1] <= ' ';
}

static inline bool line_starts_with(struct bytes text, const char *start)
{
    return text.size >= strlen(start) && memcmp(text.data, start, strlen(start)) == 0;
}

static inline bool line_ends_with(struct bytes text, const char *end)
{
    size_t size = strlen(end);
    return text.size >= size && memcmp(text.data + text.size - size, end, size) == 0;
}

static inline struct bytes line_after(struct bytes text, size_t size)
{
    return (struct bytes){text.data + size, text.size - size};
}

/* As strspn() and strpbrk(), but the second finds the first of `wanted` that occurs at all. */
size_t line_span(struct bytes text, const char *wanted);
const char *line_find_any(struct bytes text, const char *wanted);

#define LINE_DIGITS "0123456789"
#define LINE_HEX_DIGITS LINE_DIGITS "abcdefABCDEF"

/* What comes before a comment, which opens with `marker` at the start or after a space. */
struct bytes line_before_comment(struct bytes text, const char *marker);

/* Whether it opens as comments do and hashtags do not. hashdeep's header counts as one. */
bool line_opens_as_comment(struct bytes text);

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

#define LINE_MIXED_ENDS_ADVICE "if the line ends are mixed, pipe it through tr '\\r' '\\n'"
