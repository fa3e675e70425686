/* configuration.c: the settings of `filterd serve`, as a commented file. */
#include "cli/generate/generate.h"

static const char config_opening[] =
    "# Settings for `filterd serve --config FILE`. Each is also a flag of the same\n"
    "# name, and a flag overrides this file. Changes take effect at the next restart.\n";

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
