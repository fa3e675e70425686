/* format_csv.c: a key in one column of a table. */
#include "input/format.h"

#define NO_QUOTING_ADVICE "if quotes are plain text here, pipe the column in with cut"

static bool has_header(const struct block *block)
{
    return block->header.size > 0;
}

static bool is_at_first_key(const struct block *block)
{
    return block->starts_file && block->digests.size == 0;
}

static struct short_text quote_separator(const struct block *block)
{
    return text_quote((struct bytes){&block->columns.row_format.separator, 1});
}

/* Without a header, a row of one cell is the only sign that the separator is the wrong one. */
static enum status check_lone_cell(const struct block *block, struct bytes line)
{
    const struct columns *columns = &block->columns;
    if (block->options->separator)
        return STATUS_OK;
    if (!columns->separator_is_unseen)
        return fail_with(STATUS_INVALID,
                         "%s lacks the %s that the first row has: give --separator%s",
                         text_quote(line).text, quote_separator(block).text,
                         columns->row_format.separator == '\t' ? " (' ' for spaces and tabs)" : "");
    return columns_check_lone_cell(line);
}

/* Two stray quotes make one cell of the rows between them. Then the first line is a whole row by
 * itself, and so are most later ones. A separator before a space may be a sentence's. */
static bool may_hide_rows(const struct block *block, const struct line *first, const char *end)
{
    char separator = block->columns.row_format.separator;
    size_t n_wanted = block->columns.n_columns - 1, n_lines = 0, n_rows = 0;
    size_t n_in_first = line_count_byte(first->content, separator);
    if (n_in_first < n_wanted)
        return false;
    const char *first_separator = memchr(first->content.data, separator, first->content.size);
    bool is_padded = first_separator && first_separator[1] == ' ';
    for (struct line line = *first; line.next<end; n_lines += line.content.size> 0) {
        line = line_at(line.next, end);
        size_t n_separators = 0;
        for (const char *c = line.content.data; c < line.next - 1; c++)
            n_separators += *c == separator && (is_padded || c[1] != ' ');
        n_rows += line.content.size > 0 && n_separators == n_wanted;
    }
    return 2 * n_rows >= n_lines && (n_in_first == n_wanted || n_rows > 1);
}

FORMAT_INLINE enum status check_row(const struct block *block, const struct line *line,
                                    const struct row *row)
{
    const struct keyfile_options *options = block->options;
    const struct columns *columns = &block->columns;
    size_t column = columns->row_format.column;
    struct bytes text = line->content;
    if (row->has_return)
        return fail_with(STATUS_INVALID,
                         "a carriage return stands outside quotes: " LINE_MIXED_ENDS_ADVICE);
    if (row->stray_column == column ||
        (row->stray_column < column && row->n_cells != columns->n_columns))
        return fail_with(STATUS_INVALID,
                         "bad quoting in %s: quotes must enclose a whole cell, and one inside it "
                         "is doubled (" NO_QUOTING_ADVICE ")",
                         text_quote(text).text);
    if (row->n_lines > 1 && !options->file_format_is_given && may_hide_rows(block, line, row->next))
        return fail_with(STATUS_INVALID,
                         "a quote in %s seems to swallow the rows below it: give --format csv if "
                         "the cell does have several lines (" NO_QUOTING_ADVICE ")",
                         text_quote(text).text);
    if (row->n_cells == 1 && !has_header(block) && check_lone_cell(block, text) != STATUS_OK)
        return STATUS_INVALID;
    if (row->n_matches == 0)
        return fail_with(STATUS_INVALID, "%s has no column %zu with %s as the separator%s",
                         text_quote(text).text, column + 1, quote_separator(block).text,
                         row->n_cells == 1 && memchr(text.data, ' ', text.size)
                             ? ": give --separator ' ' for spaces and tabs"
                             : "");
    if (row->n_used_cells > 1 && !options->column_name && !options->column_number &&
        !options->separator)
        return fail_with(STATUS_INVALID, "%s has %zu columns: give --column NAME or NUMBER",
                         text_quote(text).text, row->n_cells);
    /* A separator that should have been quoted cuts the key short, or shifts the columns. A hex
     * key's length would show that. */
    if (has_header(block) && row->n_used_cells > columns->n_columns &&
        row->stray_column >= columns->n_columns && block->format.type != KEY_HEX)
        return fail_with(STATUS_INVALID, "%s has %zu columns, but the header has %zu",
                         text_quote(text).text, row->n_used_cells, columns->n_columns);
    return STATUS_OK;
}

/* ---- Headers further down, as where files were concatenated ---- */

/* Of a table's column names, a bit for each size and each first letter: few keys match both. */
struct names {
    uint64_t sizes, letters;
};

static uint64_t letter_bit(struct bytes name)
{
    return UINT64_C(1) << (name.data[0] | 0x20) % 64U;
}

static struct row split_header(struct block *block, struct row_format format)
{
    const char *end = block->header.data + block->header.size;
    struct line line = line_at(block->header.data, end);
    struct row row;
    row_split(&format, &line, end, true, &block->scratch, &row);
    return row;
}

static struct names find_names(struct block *block)
{
    enum { MAX_NAMES = 32 }; /* each takes a pass over the header */
    struct names names = {0};
    struct row_format format = block->columns.row_format;
    size_t key_column = format.column, n_columns = has_header(block) ? block->columns.n_columns : 0;
    for (format.column = 0; format.column < n_columns; format.column++) {
        if (format.column >= MAX_NAMES && format.column != key_column)
            continue;
        struct bytes name = line_trim(split_header(block, format).cell);
        if (name.size > 0) {
            names.sizes |= UINT64_C(1) << name.size % 64;
            names.letters |= letter_bit(name);
        }
    }
    return names;
}

static inline bool may_be_name(const struct names *names, struct bytes cell)
{
    cell = line_trim(cell);
    return cell.size > 0 && (names->sizes >> cell.size % 64 & 1) &&
           (names->letters & letter_bit(cell));
}

/* A row whose key is a column's name, and that has the key column's name as well, is a header. In
 * a lone column of text it may be a key instead, and is kept as one. */
static enum status check_for_header(struct block *block, const struct record *record,
                                    struct bytes cell, bool *is_repeat)
{
    struct row_format format = block->columns.row_format;
    struct bytes line = record->line.content, header = buffer_bytes(&block->header);
    if (bytes_equal(line, line_at(header.data, header.data + header.size).content)) {
        *is_repeat = block->columns.n_columns > 1 || key_format_is_numeric(block->format);
        return STATUS_OK;
    }
    format.name = line_trim(cell);
    if (split_header(block, format).n_matches == 0)
        return STATUS_OK;
    format.name = bytes_of(block->options->column_name);
    struct row row;
    row_split(&format, &record->line, record->line.next, true, &block->scratch, &row);
    if (row.n_matches != 1 || row.column == format.column)
        return STATUS_OK;
    return fail_with(STATUS_INVALID,
                     "%s is a header with the columns in another order: give each table as a file "
                     "of its own",
                     text_quote(line).text);
}

/* ---- Rows ---- */

FORMAT_INLINE enum status take_cell(struct block *block, struct record *record,
                                    const struct row *row)
{
    const char *marker = block->options->comment;
    struct bytes cell = row->cell;
    bool ends_line = row->column + 1 == row->n_cells && !row->is_quoted;
    if (ends_line && marker)
        cell = line_before_comment(cell, marker);
    if (block->format.type == KEY_TEXT) {
        if (ends_line && !marker && memchr(cell.data, '#', cell.size) &&
            doubts_is_host_and_note(cell))
            return doubts_fail_comment(cell, "--comment ''");
        return format_take_value(block, record, cell);
    }
    /* sha1sum and its kin mark the lines on which they escaped the file's name. */
    if (block->format.type == KEY_HEX && row->column == 0 && line_starts_with(cell, "\\"))
        cell = line_after(cell, 1);
    enum status status = format_take_value(block, record, cell);
    if (status == STATUS_OK || key_format_has_records(block->format))
        return status;
    return doubts_explain_bad_key(line_trim(cell), block->columns.separator_is_unseen,
                                  is_at_first_key(block) && !has_header(block));
}

FORMAT_INLINE enum status read_row(struct block *block, struct record *record,
                                   const struct names *names)
{
    struct row row;
    row_split(&block->columns.row_format, &record->line, block->text.data + block->text.size,
              block->ends_file, &block->scratch, &row);
    enum status status = STATUS_OK;
    if (row.next && row.n_used_cells > 0 &&
        (status = check_row(block, &record->line, &row)) != STATUS_OK)
        return status;
    record->line.next = row.next;
    record->n_lines = row.n_lines;
    if (!row.next || row.n_used_cells == 0)
        return STATUS_OK;
    bool is_repeat = false;
    if (row.cell.data != block->scratch.data && may_be_name(names, row.cell) &&
        (status = check_for_header(block, record, row.cell, &is_repeat)) != STATUS_OK)
        return status;
    return is_repeat ? format_skip(block, SKIP_TITLE) : take_cell(block, record, &row);
}

/* A line that opens with # is a comment where it cannot be a row, and a row where it can only be
 * that, as "#1,ann" is. */
static enum status read_row_or_comment(struct block *block, struct record *record,
                                       const struct names *names)
{
    bool opens_as_comment = line_opens_as_comment(record->line.content);
    bool is_expected = key_format_is_numeric(block->format) || block->columns.has_comments;
    if (opens_as_comment && is_expected)
        return format_skip(block, SKIP_COMMENT);
    enum status status = read_row(block, record, names);
    if (status != STATUS_OK && record->n_lines == 1 && (opens_as_comment || is_expected) &&
        block->columns.row_format.column > 0 &&
        !memchr(record->line.content.data, block->columns.row_format.separator,
                record->line.content.size))
        return format_skip(block, SKIP_COMMENT);
    if (status != STATUS_OK && key_format_is_numeric(block->format))
        return format_skip(block, SKIP_COMMENT);
    return opens_as_comment ? doubts_fail_comment(record->line.content, "--comment ''") : status;
}

FORMAT_INLINE enum status read_csv(struct block *block, struct record *record, void *names)
{
    struct bytes line = record->line.content;
    const char *marker = block->options->comment;
    if (line.size == 0)
        return STATUS_OK;
    if (format_is_comment(block->options, line))
        return format_skip(block, SKIP_COMMENT);
    bool may_be_comment =
        line.data[0] == '#' || (line.data[0] == '%' && line_opens_as_comment(line));
    if (may_be_comment && (!marker || (*marker && key_format_is_numeric(block->format))))
        return read_row_or_comment(block, record, names);
    return read_row(block, record, names);
}

static enum status parse_csv(struct block *block)
{
    struct names names = find_names(block);
    return format_walk(block, read_csv, &names);
}

const struct format format_csv = {.find_columns = columns_find_table, .parse = parse_csv};
