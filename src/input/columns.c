/* columns.c: finding the header and the separator, and refusing to guess. */
#include "input/columns.h"

#include "input/doubts.h"

enum { MAX_TITLE_LINES = 100 };

struct search {
    const struct keyfile_options *options;
    const struct file_head *head;
    const char *separators; /* to try */
    struct buffer scratch;
    struct columns *columns;
};

static const char *head_end(const struct search *search)
{
    return search->head->text.data + search->head->text.size;
}

/* Moves to the next line that is not blank. */
static bool next_line(const struct search *search, struct line *line)
{
    while (line->next != head_end(search)) {
        *line = line_at(line->next, head_end(search));
        if (line_trim(line->content).size > 0)
            return true;
    }
    return false;
}

/* The size of what marks the line as a comment, or 0. */
static size_t comment_mark_bytes(const struct search *search, struct bytes line)
{
    const char *marker = search->options->comment;
    if (marker && !*marker)
        return 0;
    size_t indent_bytes = line_span(line, " \t");
    if (marker && line_starts_with(line_after(line, indent_bytes), marker))
        return indent_bytes + strlen(marker);
    return line_opens_as_comment(line) ? line_span(line, "#%") : 0;
}

/* With `is_alone`, a quote that the line leaves open is a stray one. */
static struct row split(struct search *search, struct line line, struct row_format format,
                        bool is_alone)
{
    struct row row;
    row_split(&format, &line, is_alone ? line.next : head_end(search),
              is_alone || search->head->is_all, &search->scratch, &row);
    return row;
}

/* Takes the line for the header if it has the name, by the separator that gives most cells. */
static enum status try_header(struct search *search, struct line line, size_t mark_bytes)
{
    struct columns *columns = search->columns;
    struct line names = {line_trim(line_after(line.content, mark_bytes)), line.next};
    struct row_format format = {.name = bytes_of(search->options->column_name)};
    struct row best = {0};
    char best_separator = 0;
    for (const char *separator = search->separators; *separator; separator++) {
        format.separator = *separator;
        struct row row = split(search, mark_bytes ? names : line, format, mark_bytes > 0);
        columns->needs_more_lines |= !row.next;
        if (row.next && row.n_matches > 0 && row.n_cells > best.n_cells) {
            best = row;
            best_separator = *separator;
        }
    }
    /* Below a header in a comment, a line of the same shape is a row. */
    if (best.n_matches == 0 ||
        (best.n_cells == columns->n_columns && best.column == columns->row_format.column))
        return STATUS_OK;
    if (best.has_return)
        return fail_with(STATUS_INVALID,
                         "the header holds a carriage return: " LINE_MIXED_ENDS_ADVICE);
    if (best.n_matches > 1)
        return fail_with(STATUS_INVALID,
                         "the header has %zu columns named %s: give --column NUMBER",
                         best.n_matches, text_quote(format.name).text);
    columns->row_format.separator = best_separator;
    columns->row_format.column = best.column;
    columns->n_columns = best.n_cells;
    columns->header_start = (size_t)(line.content.data - search->head->text.data);
    columns->header_end = (size_t)(best.next - search->head->text.data);
    /* A header such as "id, mail" shows that the file pads its cells. */
    if (columns->trimming == SPACES_STOP && line_trim(best.cell).size != best.cell.size)
        columns->trimming = SPACES_TRIMMED;
    return STATUS_OK;
}

/* Whether each separator in it is followed by a space, as commas are in a sentence. */
static bool reads_as_prose(struct bytes line, char separator)
{
    size_t n_separators = 0, n_spaced = 0;
    for (size_t i = 0; i < line.size; i++) {
        n_separators += line.data[i] == separator;
        n_spaced += line.data[i] == separator && line.data[i + 1] == ' ';
    }
    return n_separators > 0 && n_spaced == n_separators;
}

/* Where the column's name could be a key, what stands above the header must not fit the table. */
static enum status check_titles(struct search *search)
{
    struct columns *columns = search->columns;
    const char *text = search->head->text.data;
    struct line header = line_at(text + columns->header_start, head_end(search));
    struct row names;
    row_split(&columns->row_format, &header, text + columns->header_end, true, &search->scratch,
              &names);
    size_t n_names = names.n_used_cells;
    char separator = columns->row_format.separator;
    for (struct line line = {.next = text}; next_line(search, &line);) {
        bool is_comment = comment_mark_bytes(search, line.content) > 0;
        columns->has_comments |= is_comment;
        if (line.next == header.next)
            break;
        columns->n_skipped[is_comment ? SKIP_COMMENT : SKIP_TITLE]++;
        struct row row = split(search, line, columns->row_format, true);
        if (is_comment || key_format_is_numeric(search->options->format) ||
            row.n_used_cells < n_names || 2 * row.n_filled_cells < n_names ||
            (reads_as_prose(line.content, separator) && !reads_as_prose(header.content, separator)))
            continue;
        size_t number = 1 + line_count((struct bytes){text, columns->header_start});
        return fail_with(STATUS_INVALID,
                         "line %zu has %s, but may be a row, as %s above it may be: give --column "
                         "%zu if there is no header, or pipe it through tail -n +%zu",
                         number, text_quote(bytes_of(search->options->column_name)).text,
                         text_quote(line.content).text, columns->row_format.column + 1, number);
    }
    columns->n_header_lines = line_count((struct bytes){text, columns->header_end});
    return STATUS_OK;
}

static enum status find_header(struct search *search)
{
    const struct keyfile_options *options = search->options;
    struct columns *columns = search->columns;
    struct bytes first_line = {0};
    size_t n_titles = 0;
    for (struct line line = {.next = search->head->text.data};
         n_titles <= MAX_TITLE_LINES && next_line(search, &line);) {
        size_t mark_bytes = comment_mark_bytes(search, line.content);
        enum status status = try_header(search, line, mark_bytes);
        if (status == STATUS_OK && columns->n_columns == 0 && line.content.data[0] == '#')
            status = try_header(search, line, 1); /* as in "#chrom" */
        if (status != STATUS_OK || columns->needs_more_lines)
            return status;
        if (mark_bytes == 0 && columns->n_columns > 0)
            return check_titles(search);
        if (mark_bytes == 0 && n_titles++ == 0)
            first_line = line.content;
    }
    columns->needs_more_lines = !search->head->is_all && n_titles <= MAX_TITLE_LINES;
    if (columns->needs_more_lines)
        return STATUS_OK;
    if (columns->n_columns > 0)
        return check_titles(search);
    if (n_titles == 0)
        return STATUS_OK;
    return fail_with(STATUS_INVALID,
                     "no header names a column %s, with %s as the separator (see --separator); "
                     "the file starts with %s",
                     text_quote(bytes_of(options->column_name)).text,
                     options->separator ? text_quote(bytes_of(search->separators)).text
                                        : "comma, semicolon, tab or bar",
                     text_quote(first_line).text);
}

enum status columns_check_lone_cell(struct bytes line)
{
    const char *other =
        line.data[0] == '"' ? NULL : line_find_any(line_trim(line), COLUMNS_SEPARATORS);
    if (!other)
        return STATUS_OK;
    return fail_with(STATUS_INVALID, "%s seems to have columns: try --separator %s",
                     text_quote(line).text, text_quote((struct bytes){other, 1}).text);
}

static enum status find_separator(struct search *search)
{
    const struct keyfile_options *options = search->options;
    struct columns *columns = search->columns;
    struct line line = {.next = search->head->text.data};
    do
        columns->needs_more_lines = !next_line(search, &line);
    while (!columns->needs_more_lines && comment_mark_bytes(search, line.content) > 0);

    const char *document = columns->needs_more_lines || options->file_format_is_given
                               ? NULL
                               : doubts_name_document(line_trim(line.content));
    if (document)
        return fail_with(STATUS_INVALID, "%s %s, or --format csv if it is a row",
                         text_quote(line.content).text, document);
    columns->n_columns = 1;
    for (const char *separator = search->separators; *separator && !columns->needs_more_lines;
         separator++) {
        struct row row = split(search, line, (struct row_format){.separator = *separator}, false);
        columns->needs_more_lines = !row.next;
        /* Under the wrong separator, a quoted cell looks like a stray quote. */
        if (!row.next || row.n_cells < 2 || (row.stray_column == 0 && !options->separator))
            continue;
        if (columns->n_columns > 1)
            return fail_with(
                STATUS_INVALID, "both %s and %s could separate the columns of %s: give --separator",
                text_quote((struct bytes){&columns->row_format.separator, 1}).text,
                text_quote((struct bytes){separator, 1}).text, text_quote(line.content).text);
        columns->row_format.separator = *separator;
        columns->n_columns = row.n_cells;
    }
    columns->separator_is_unseen = columns->n_columns == 1;
    bool may_be_wrong =
        options->separator && columns->separator_is_unseen && !columns->needs_more_lines;
    return may_be_wrong ? columns_check_lone_cell(line.content) : STATUS_OK;
}

enum status columns_find_table(const struct keyfile_options *options, const struct file_head *head,
                               struct columns *out)
{
    char given[] = {options->separator, '\0'};
    struct search search = {.options = options,
                            .head = head,
                            .separators = options->separator ? given : COLUMNS_SEPARATORS,
                            .columns = out};
    out->row_format = (struct row_format){.separator = search.separators[0],
                                          .keeps_spaces = options->trimming == SPACES_KEPT,
                                          .column = max_u64(options->column_number, 1) - 1};
    if (head->text.size == 0)
        return STATUS_OK;
    enum status status = options->column_name ? find_header(&search) : find_separator(&search);
    if (search.scratch.failed)
        status = fail_no_memory();
    buffer_free(&search.scratch);
    return status;
}
