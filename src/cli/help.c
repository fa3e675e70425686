/* help.c: a subcommand's declaration as text for a terminal. */
#include "cli/help.h"

#include "cli/invocation.h"

enum { LINE_COLUMNS = 80 };

static const char help_indent[] = "                           ";

struct short_text help_command(const struct subcommand *subcommand)
{
    struct short_text command;
    snprintf(command.text, sizeof command.text, "filterd%s%s", *subcommand->name ? " " : "",
             subcommand->name);
    return command;
}

struct short_text help_value_name(const struct option_spec *option)
{
    static const char *const by_type[] = {
        [OPTION_TYPE_FLAG] = "",     [OPTION_TYPE_TEXT] = "TEXT", [OPTION_TYPE_PATH] = "FILE",
        [OPTION_TYPE_LIST] = "TEXT", [OPTION_TYPE_COUNT] = "N",   [OPTION_TYPE_SIZE] = "SIZE",
        [OPTION_TYPE_REAL] = "X",
    };
    if (option->type == OPTION_TYPE_CHOICE)
        return option_choices(option, "|");
    struct short_text name;
    snprintf(name.text, sizeof name.text, "%s",
             option->value_name ? option->value_name : by_type[option->type]);
    return name;
}

struct help_text help_option(const struct option_spec *option)
{
    const char *shown = option->default_help ? option->default_help : option->default_value;
    struct help_text help;
    snprintf(help.text, sizeof help.text, "%s%s%s%s%s%s", option->help,
             option->type == OPTION_TYPE_LIST ? " May be repeated." : "",
             option->required ? " Required." : "", shown ? " Default: " : "", shown ? shown : "",
             shown ? "." : "");
    return help;
}

bool help_next_line(const char **rest, struct bytes *line)
{
    if (!*rest || !**rest)
        return false;
    *line = (struct bytes){*rest, strcspn(*rest, "\n")};
    *rest += line->size + (line->data[line->size] == '\n');
    return true;
}

void help_wrap(FILE *out, const char *indent, struct bytes text)
{
    size_t width = LINE_COLUMNS - strlen(indent);
    while (text.size > width) {
        const char *space = memrchr(text.data, ' ', width + 1);
        if (!space && !(space = memchr(text.data, ' ', text.size)))
            break;
        size_t size = (size_t)(space - text.data);
        fprintf(out, "%.*s\n%s", (int)size, text.data, indent);
        text = (struct bytes){space + 1, text.size - size - 1};
    }
    fprintf(out, "%.*s\n", (int)text.size, text.data);
}

bool help_next_paragraph(const char **rest, struct paragraph *paragraph)
{
    do {
        if (!help_next_line(rest, &paragraph->text))
            return false;
    } while (paragraph->text.size == 0);
    bool is_example = paragraph->text.data[0] == ' ';
    paragraph->follows_on = is_example && paragraph->is_example;
    paragraph->is_example = is_example;
    return true;
}

static void print_description(FILE *out, const char *rest)
{
    for (struct paragraph paragraph = {0}; help_next_paragraph(&rest, &paragraph);) {
        fputs(paragraph.follows_on ? "" : "\n", out);
        if (paragraph.is_example)
            fprintf(out, "%.*s\n", (int)paragraph.text.size, paragraph.text.data);
        else
            help_wrap(out, "", paragraph.text);
    }
}

static void print_option(FILE *out, const struct option_spec *option)
{
    const char short_form[] = {'-', option->short_name, ',', '\0'};
    struct short_text value = help_value_name(option);
    int column = fprintf(out, "  %3s --%s%s%s", option->short_name ? short_form : "", option->name,
                         *value.text ? " " : "", value.text);
    if (column > 0 && (size_t)column + 2 <= strlen(help_indent))
        fputs(help_indent + column, out);
    else
        fprintf(out, "\n%s", help_indent);
    struct help_text help = help_option(option);
    help_wrap(out, help_indent, bytes_of(help.text));
}

void help_print(FILE *out, const struct subcommand *subcommand)
{
    const char *rest = subcommand->usage, *label = "Usage:";
    for (struct bytes line; help_next_line(&rest, &line); label = "")
        fprintf(out, "%6s %s %.*s\n", label, help_command(subcommand).text, (int)line.size,
                line.data);
    print_description(out, subcommand->description);

    if (subcommand->subcommands) {
        fputs("\nCommands:\n", out);
        for (const struct subcommand *const *each = subcommand->subcommands; *each; each++)
            fprintf(out, "  %-8s%s\n", (*each)->name, (*each)->summary);
    }

    struct placed_option options[MAX_OPTIONS];
    size_t n_options = subcommand_options(subcommand, options);
    for (size_t i = 0; i < n_options; i++) {
        if (i == 0 || options[i].heading)
            fprintf(out, "\n%s:\n", options[i].heading ? options[i].heading : "Options");
        print_option(out, options[i].spec);
    }
}
