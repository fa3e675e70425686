/* manual.c: the man page, in roff. */
#include "cli/generate/generate.h"

static void write_escaped(FILE *out, struct bytes text)
{
    fputs("\\&", out); /* so that a dot or a quote cannot open a request */
    for (size_t i = 0; i < text.size; i++) {
        static const char special[] = "\\-'`~^";
        static const char *const escapes[] = {"\\e", "\\-", "\\(aq", "\\(ga", "\\(ti", "\\(ha"};
        const char *found = strchr(special, text.data[i]);
        if (found)
            fputs(escapes[found - special], out);
        else
            fputc(text.data[i], out);
    }
}

static void write_line(FILE *out, struct bytes text)
{
    write_escaped(out, text);
    fputc('\n', out);
}

static void write_usage(FILE *out, const struct subcommand *subcommand)
{
    const char *rest = subcommand->usage;
    for (struct bytes line; help_next_line(&rest, &line);) {
        fprintf(out, ".B %s\n", help_command(subcommand).text);
        write_line(out, line);
        fputs(".br\n", out);
    }
}

static void write_option(FILE *out, const struct option_spec *option)
{
    fputs(".TP\n\\fB", out);
    if (option->short_name)
        fprintf(out, "\\-%c\\fR, \\fB", option->short_name);
    fputs("\\-\\-", out);
    write_escaped(out, bytes_of(option->name));
    fprintf(out, "\\fR \\fI%s\\fR\n", help_value_name(option).text);
    struct help_text help = help_option(option);
    write_line(out, bytes_of(help.text));
}

static void write_body(FILE *out, const struct subcommand *subcommand)
{
    const char *rest = subcommand->description;
    for (struct paragraph paragraph = {0}; help_next_paragraph(&rest, &paragraph);) {
        fputs(paragraph.follows_on ? "" : ".PP\n", out);
        fputs(paragraph.is_example ? ".EX\n" : "", out);
        write_line(out, paragraph.text);
        fputs(paragraph.is_example ? ".EE\n" : "", out);
    }
    struct placed_option options[MAX_OPTIONS];
    size_t n_options = subcommand_options(subcommand, options);
    for (size_t i = 0; i < n_options; i++) {
        if (options[i].heading)
            fprintf(out, ".SS %s\n", options[i].heading);
        write_option(out, options[i].spec);
    }
}

void generate_manual(FILE *out)
{
    fprintf(out,
            ".TH FILTERD 1 \"\" \"filterd " FILTERD_VERSION "\"\n.nr HY 0\n.nh\n.ad l\n"
            ".SH NAME\nfilterd \\- %s\n.SH SYNOPSIS\n",
            program_subcommand.summary);
    write_usage(out, &program_subcommand);
    fputs(".SH DESCRIPTION\n", out);
    write_body(out, &program_subcommand);
    for (const struct subcommand *const *each = program_subcommand.subcommands; *each; each++) {
        fprintf(out, ".SH %s\n", help_command(*each).text);
        write_usage(out, *each);
        write_body(out, *each);
    }
    fputs(".SH EXIT STATUS\n"
          "0 for success, 1 for a failure, and 2 for a bad option or setting, unless a command "
          "says otherwise.\n"
          ".SH FILES\n"
          ".TP\n.I /etc/filterd/filterd.conf\n"
          "The settings of the systemd service: the long options of\n.BR \"filterd serve\" ,\n"
          "as name = value lines.\n"
          ".TP\n.I /var/lib/filterd\nThe service's data directory.\n"
          ".TP\n.I /usr/share/doc/filterd\nThe full documentation.\n",
          out);
}
