/* format_hibp.c: Pwned Passwords, whose lines are HASH:COUNT. In a range's file, the hash lacks the
 * first digits, which are the file's name. */
#include <stdio.h>

#include "input/format.h"

enum { SHA1_DIGITS = 40, NTLM_DIGITS = 32 };

static enum status find_range(const struct keyfile_options *options, const struct file_head *head,
                              struct columns *out)
{
    (void)options;
    uint32_t range;
    if (!range_from_name(head->name, &range))
        return STATUS_OK;
    snprintf(out->range, sizeof out->range, "%05X", range % N_RANGES);
    out->needs_more_lines = !memchr(head->text.size ? head->text.data : "", ':', head->text.size);
    if (out->needs_more_lines && head->is_all)
        return fail_with(STATUS_INVALID, "this range holds no hashes: download it again");
    return STATUS_OK;
}

static inline enum status read_hibp(struct block *block, struct record *record, void *context)
{
    (void)context;
    struct bytes line = record->line.content;
    if (line.size > 0 && line_may_need_wide_trim(line))
        line = line_trim_wide(line);
    if (line.size == 0)
        return STATUS_OK;
    if (line.data[0] == '#' || format_is_comment(block->options, line))
        return format_skip(block, SKIP_COMMENT);
    const char *colon = memchr(line.data, ':', line.size);
    struct bytes hash = {line.data, colon ? (size_t)(colon - line.data) : 0};
    bool is_whole = hash.size == SHA1_DIGITS || hash.size == NTLM_DIGITS;
    size_t n_digits = is_whole ? hash.size : RANGE_DIGITS + hash.size;
    uint64_t count;
    if ((n_digits != SHA1_DIGITS && n_digits != NTLM_DIGITS) ||
        !text_to_u64(line_after(line, hash.size + 1), &count))
        return fail_with(STATUS_INVALID, "%s is not a SHA-1 or NTLM hash, a colon and a count",
                         text_quote(line).text);
    char digits[SHA1_DIGITS];
    if (!is_whole) {
        if (!block->columns.range[0])
            return fail_with(STATUS_INVALID,
                             "%s lacks the first %d digits, and the file is not named for them",
                             text_quote(line).text, RANGE_DIGITS);
        memcpy(digits, block->columns.range, RANGE_DIGITS);
        memcpy(digits + RANGE_DIGITS, hash.data, hash.size);
        hash = (struct bytes){digits, n_digits};
    }
    enum status status = format_take_key(block, record, hash);
    if (status != STATUS_OK || count >= block->options->min_count)
        return status;
    record->has_key = false;
    return format_skip(block, SKIP_RARE);
}

static enum status parse_hibp(struct block *block)
{
    return format_walk(block, read_hibp, NULL);
}

const struct format format_hibp = {.find_columns = find_range, .parse = parse_hibp};
