/* configuration.c: the settings of `filterd serve`, as a commented file and as a page. */
#include "cli/generate/generate.h"

static const char config_opening[] =
    "# Settings for `filterd serve --config FILE`. Each is also a flag of the same\n"
    "# name, and a flag overrides this file. Changes take effect at the next restart.\n";

static const char reference_opening[] =
    "# Configuration\n\n"
    "<!-- Generated from src/cli/serve.c: "
    "build/filterd-generate reference > docs/configuration.md -->\n\n"
    "A setting of `filterd serve` that has a value is both a flag and a line of the file that "
    "`--config` "
    "names.\nNo file is read without `--config`. The systemd service passes "
    "`/etc/filterd/filterd.conf`.\n\n"
    "```ini\n"
    "data-dir = /var/lib/filterd\n"
    "load = passwords=/srv/lists/pwned.flt\n"
    "max-memory = 48GiB  # leave room for the page cache\n"
    "metrics-port = 7380\n"
    "```\n\n"
    "- A flag overrides the file. Any `--load` flag replaces all of the file's `load` lines.\n"
    "- An unknown name, a bad value or a setting given twice in the file stops the start with exit "
    "status 2,\n  naming the file, the line and the setting.\n"
    "- Numbers may be typed as `1000`, `1e9` or `2G`. Sizes may be typed as `8GiB` or `8G` (powers "
    "of 1024), or\n  as `8GB` (powers of 1000).\n"
    "- A comment starts with `#` or `;`. After a value, it needs a space on both sides of that "
    "mark.\n"
    "- The file has no sections, and a line holds at most 198 bytes before its comment. Quotes "
    "around a value\n  are dropped.\n"
    "- Paths are relative to the daemon's working directory, and `~` is not expanded.\n"
    "- The file is read once, at the start.\n";

void generate_config(FILE *out)
{
    fputs(config_opening, out);
    struct placed_option options[MAX_OPTIONS];
    size_t n_options = subcommand_options(&serve_subcommand, options);
    for (size_t i = 0; i < n_options; i++) {
        const struct option_spec *option = options[i].spec;
        if (options[i].heading)
            fprintf(out, "\n# ---- %s ----\n", options[i].heading);
        if (option->is_command_line_only)
            continue;
        struct help_text help = help_option(option);
        fputs("\n# ", out);
        help_wrap(out, "# ", bytes_of(help.text));
        if (option->type == OPTION_TYPE_CHOICE)
            fprintf(out, "# One of: %s.\n", option_choices(option, ", ").text);
        /* Set, so that a `load` line added later does not hide the filters that are stored. */
        if (strcmp(option->name, "data-dir") == 0)
            fputs("data-dir = /var/lib/filterd\n", out);
        else if (option->type == OPTION_TYPE_FLAG)
            fprintf(out, "#%s = no\n", option->name);
        else
            fprintf(out, "#%s = %s\n", option->name,
                    option->default_value ? option->default_value : help_value_name(option).text);
    }
}

/* Flags and paths go in code spans, where Markdown leaves their marks alone. */
static void write_cell(FILE *out, const char *text)
{
    while (*text) {
        size_t size = strcspn(text, " ,;");
        size -= size > 1 && text[size - 1] == '.';
        const char *mark = size > 1 && strchr("-$~/", *text) ? "`" : "";
        size += size == 0;
        fprintf(out, "%s%.*s%s", mark, (int)size, text, mark);
        text += size;
    }
    fputs(" |", out);
}

void generate_reference(FILE *out)
{
    fputs(reference_opening, out);
    struct placed_option options[MAX_OPTIONS];
    size_t n_options = subcommand_options(&serve_subcommand, options);
    for (size_t i = 0; i < n_options; i++) {
        const struct option_spec *option = options[i].spec;
        if (options[i].heading)
            fprintf(out, "\n## %s\n\n| Setting | Value | Default | Meaning |\n|---|---|---|---|\n",
                    options[i].heading);
        bool is_choice = option->type == OPTION_TYPE_CHOICE;
        if (option->type == OPTION_TYPE_FLAG)
            fprintf(out, "| `%s` | %s | ", option->name,
                    option->is_command_line_only ? "only as a flag" : "`yes`, `no`");
        else
            fprintf(out, "| `%s` | `%s`%s | ", option->name,
                    is_choice ? option_choices(option, "`, `").text : help_value_name(option).text,
                    option->type == OPTION_TYPE_LIST ? ", repeatable" : "");
        if (option->default_value)
            fprintf(out, "`%s` |", option->default_value);
        else
            write_cell(out, option->default_help ? option->default_help : "none");
        fputc(' ', out);
        write_cell(out, option->help);
        fputc('\n', out);
    }
}
