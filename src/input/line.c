/* line.c: spaces and comments. */
#include "input/line.h"

/* U+00A0, U+2000 to U+200B, U+202F and U+3000, in UTF-8. */
static bool is_wide_space(const unsigned char *c, size_t size)
{
    if (size == 2)
        return c[0] == 0xc2 && c[1] == 0xa0;
    return c[1] == 0x80 && ((c[0] == 0xe2 && ((c[2] >= 0x80 && c[2] <= 0x8b) || c[2] == 0xaf)) ||
                            (c[0] == 0xe3 && c[2] == 0x80));
}

struct bytes line_trim_wide(struct bytes text)
{
    for (;;) {
        text = line_trim(text);
        const unsigned char *start = (const unsigned char *)text.data, *end = start + text.size;
        if (text.size >= 2 && is_wide_space(start, 2))
            text = line_after(text, 2);
        else if (text.size >= 3 && is_wide_space(start, 3))
            text = line_after(text, 3);
        else if (text.size >= 2 && is_wide_space(end - 2, 2))
            text.size -= 2;
        else if (text.size >= 3 && is_wide_space(end - 3, 3))
            text.size -= 3;
        else if (text.size >= 2 && end[-1] == 0xa0 && end[-2] < 0x80)
            text.size--; /* Windows-1252's no-break space */
        else
            return text;
    }
}

size_t line_span(struct bytes text, const char *wanted)
{
    size_t size = 0;
    while (size < text.size && text.data[size] && strchr(wanted, text.data[size]))
        size++;
    return size;
}

const char *line_find_any(struct bytes text, const char *wanted)
{
    const char *found = NULL;
    for (; *wanted && !found; wanted++)
        found = memchr(text.data, *wanted, text.size);
    return found;
}

struct bytes line_before_comment(struct bytes text, const char *marker)
{
    const char *end = text.data + text.size, *at = text.data;
    for (; *marker && (at = memmem(at, (size_t)(end - at), marker, strlen(marker))); at++)
        if (at == text.data || line_is_space(at[-1])) {
            while (at > text.data && line_is_space(at[-1]))
                at--;
            return (struct bytes){text.data, (size_t)(at - text.data)};
        }
    return text;
}

bool line_opens_as_comment(struct bytes text)
{
    return line_starts_with(text, "%%%% ") ||
           (line_starts_with(text, "#") &&
            (text.size == 1 || line_span(line_after(text, 1), " \t#!-=*") > 0));
}
