/* key_options.c: from what the user typed to the reader's options, and its batches. */
#include "cli/key_options.h"

#include <inttypes.h>

#include "base/log.h"
#include "cli/progress.h"
#include "filter/keys/records.h"

const struct option_spec key_options[] = {
    {"keys", 'k', OPTION_TEXT(struct key_settings, type),
     .value_name = "text|hex|int|words:N|kmers:K",
     .choices = (const char *const[]){"text", "hex", "int", "words:13", "kmers:31", NULL},
     .default_help = "the filter's own type, or text for a new filter",
     .help = "What a key is: the bytes as they are, hex digits in either case and of one length, "
             "a decimal 64-bit integer, each run of N words (1 to 64) in a line, cell or field, or "
             "each run of K bases (1 to 32) on either strand."},
    {"format", 0,
     OPTION_CHOICE(struct key_settings, format, "lines", "csv", "jsonl", "hibp", "fasta"),
     .default_help = "the one that other options imply, or else lines, with a stop if the file "
                     "looks like something else",
     .help = "Where the keys are: each line's bytes as they are, a column of a table, a field of "
             "JSON lines, Pwned Passwords as one file or a directory of ranges, or the sequences "
             "of FASTA or FASTQ."},
    {"column", 0, OPTION_TEXT(struct key_settings, column), .value_name = "NUMBER|NAME",
     .default_help = "the whole line, or column 1 with --separator",
     .help = "Read CSV and take the key from this column: a number from 1, or a name in the "
             "header, in any letter case."},
    {"separator", 0, OPTION_TEXT(struct key_settings, separator), .value_name = "C",
     .default_help = "whichever of comma, semicolon, tab and bar the first row uses",
     .help = "The character between columns. A tab may be typed as tab or \\t. A space stands "
             "for any run of spaces and tabs."},
    {"field", 0, OPTION_TEXT(struct key_settings, field), .value_name = "NAME",
     .help = "Read JSON lines and take the key from this field, such as url or user.id."},
    {"comment", 0, OPTION_TEXT(struct key_settings, comment), .value_name = "C",
     .default_help = "#, where that cannot be part of a key",
     .help = "Skip the lines that start with this, and drop what follows it after a key and a "
             "space. If it is empty, nothing is a comment."},
    {"trim", 0, OPTION_FLAG(struct key_settings, trims),
     .help = "Drop the spaces around text keys, no-break ones too."},
    {"no-trim", 0, OPTION_FLAG(struct key_settings, keeps_spaces),
     .help = "Keep the spaces around text keys."},
    {"min-count", 0, OPTION_COUNT(struct key_settings, min_count), .default_value = "1",
     .help = "Read Pwned Passwords and skip the hashes that were seen fewer times."},
    {0},
};

static enum status resolve_separator(struct invocation *call, const char *text, char *out)
{
    if (strcmp(text, "\\t") == 0 || strcasecmp(text, "tab") == 0)
        text = "\t";
    if (strlen(text) != 1 || strchr("\"\r\n", text[0]))
        return fail_usage(call, "--separator takes one byte other than a quote or line end, not %s",
                          text_quote(bytes_of(text)).text);
    *out = text[0];
    return STATUS_OK;
}

static enum status resolve_column(struct invocation *call, const char *text,
                                  struct keyfile_options *out)
{
    if (text[strspn(text, "0123456789")] != '\0')
        out->column_name = text;
    else if (!text_to_u64(bytes_of(text), &out->column_number) || out->column_number == 0)
        return fail_usage(call, "--column takes a name or a number from 1, not %s",
                          text_quote(bytes_of(text)).text);
    return STATUS_OK;
}

/* Each of these options belongs to one format, and implies it. */
static enum status resolve_format(struct invocation *call, struct keyfile_options *out)
{
    static const struct {
        const char *option;
        enum file_format format;
    } owners[] = {{"column", FORMAT_CSV},
                  {"separator", FORMAT_CSV},
                  {"field", FORMAT_JSONL},
                  {"min-count", FORMAT_HIBP}};
    const char *chosen_by = out->file_format_is_given ? "format" : NULL;
    for (size_t i = 0; i < COUNT_OF(owners); i++) {
        if (!option_given(call, owners[i].option))
            continue;
        if (chosen_by && out->file_format != owners[i].format)
            return fail_usage(call, "--%s is for another format than --%s chose", owners[i].option,
                              chosen_by);
        chosen_by = owners[i].option;
        out->file_format = owners[i].format;
    }
    if (out->file_format == FORMAT_JSONL && !out->field)
        return fail_usage(call, "--format jsonl needs --field NAME");
    if (out->file_format == FORMAT_HIBP) {
        if (out->type_is_given && out->format.type != KEY_HEX)
            return fail_usage(call, "Pwned Passwords are hex keys: leave out --keys");
        out->format.type = KEY_HEX;
    }
    return STATUS_OK;
}

enum status key_settings_resolve(const struct key_settings *settings, struct invocation *call,
                                 size_t first_input, struct keyfile_options *out)
{
    *out = (struct keyfile_options){
        .n_paths = call->arguments.n_items - first_input,
        .type_is_given = option_given(call, "keys"),
        .file_format = settings->format,
        .file_format_is_given = option_given(call, "format"),
        .trimming = settings->trims          ? SPACES_TRIMMED
                    : settings->keeps_spaces ? SPACES_KEPT
                                             : SPACES_STOP,
        .comment = settings->comment,
        .field = settings->field,
        .min_count = settings->min_count,
    };
    if (out->n_paths > 0)
        out->paths = call->arguments.items + first_input;
    if (settings->type && !key_type_from_name(bytes_of(settings->type), &out->format))
        return fail_usage(call, "--keys takes " KEY_TYPE_CHOICES ", not %s",
                          text_quote(bytes_of(settings->type)).text);
    if (settings->trims && settings->keeps_spaces)
        return fail_usage(call, "give --trim or --no-trim, not both");
    enum status status = resolve_format(call, out);
    if (status == STATUS_OK && settings->column)
        status = resolve_column(call, settings->column, out);
    if (status == STATUS_OK && settings->separator)
        status = resolve_separator(call, settings->separator, &out->separator);
    return status;
}

enum status key_files_open(struct keyfile_options options, struct keyfile **out)
{
    bool is_dna = options.format.type == KEY_KMERS;
    if (is_dna && options.file_format == FORMAT_LINES && !options.file_format_is_given)
        options.file_format = FORMAT_FASTA;
    if (options.file_format == FORMAT_FASTA && !is_dna)
        return fail_with(STATUS_INVALID,
                         "--format fasta needs a filter built with --keys kmers:K, not %s keys",
                         key_type_name(options.format).text);
    if (options.wants_names && options.file_format != FORMAT_FASTA)
        return fail_with(STATUS_INVALID, "--mate needs FASTA or FASTQ");
    return keyfile_open(&options, out);
}

enum status key_files_open_for(struct key_format format, struct keyfile_options options,
                               struct keyfile **out)
{
    if (options.type_is_given && !key_formats_agree(options.format, format))
        return fail_with(STATUS_INVALID, "the filter holds %s keys, not %s: leave out --keys",
                         key_type_name(format).text, key_type_name(options.format).text);
    if (options.file_format == FORMAT_HIBP && format.type != KEY_HEX)
        return fail_with(STATUS_INVALID, "the filter holds %s keys, but Pwned Passwords are hex",
                         key_type_name(format).text);
    options.format = format;
    options.type_is_stored = true;
    return key_files_open(options, out);
}

enum status key_files_read(struct keyfile *keyfile, const char *verb, key_batch_fn *take,
                           void *context)
{
    const struct keyfile_totals *totals = keyfile_totals(keyfile);
    struct progress progress = progress_start(verb);
    struct key_batch *batch;
    enum status status = STATUS_OK;
    while (status == STATUS_OK && (status = keyfile_next(keyfile, &batch)) == STATUS_OK && batch) {
        status = take(context, batch);
        keyfile_release(keyfile);
        progress_show(&progress, totals->read_bytes, totals->input_bytes,
                      totals->n_keys + totals->n_bases);
    }
    progress_end(&progress);
    return status;
}

void key_files_warn_short(const struct keyfile_totals *totals, const char *fate)
{
    struct key_format format = totals->format;
    bool is_dna = format.type == KEY_KMERS;
    if (totals->n_short_records > 0)
        log_warning("%" PRIu64 " of %" PRIu64 " records had under %" PRIu64
                    " %s, and so no key: %s",
                    totals->n_short_records, totals->n_records,
                    is_dna ? format.span : min_u64(format.span, RECORD_MIN_WORDS),
                    is_dna ? "bases" : "words", fate);
}
