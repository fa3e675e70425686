/* completion.c: completion for bash. Where it offers nothing, bash offers file names. */
#include "cli/generate/generate.h"

static void write_value_case(FILE *out, const struct option_spec *option)
{
    fprintf(out, "        --%s", option->name);
    if (option->short_name)
        fprintf(out, " | -%c", option->short_name);
    if (option->type == OPTION_TYPE_CHOICE || option->choices)
        fprintf(out, ") words='%s' ;;\n", option_choices(option, " ").text);
    else if (option->type == OPTION_TYPE_PATH || option->type == OPTION_TYPE_LIST)
        fputs(") return ;;\n", out);
    else
        fputs(") words='' ;;\n", out);
}

static void write_subcommand(FILE *out, const struct subcommand *subcommand)
{
    struct placed_option options[MAX_OPTIONS];
    size_t n_options = subcommand_options(subcommand, options);
    fprintf(out, "    %s)\n        case $previous in\n",
            *subcommand->name ? subcommand->name : "*");
    for (size_t i = 0; i < n_options; i++)
        if (options[i].spec->type != OPTION_TYPE_FLAG)
            write_value_case(out, options[i].spec);
    fputs("        *)\n", out);
    if (subcommand->max_arguments > 0)
        fputs("            [[ $current == -* ]] || return\n", out);
    fputs("            words='--help", out);
    for (size_t i = 0; i < n_options; i++)
        fprintf(out, " --%s", options[i].spec->name);
    for (size_t i = 0; subcommand->subcommands && subcommand->subcommands[i]; i++)
        fprintf(out, " %s", subcommand->subcommands[i]->name);
    fputs("' ;;\n        esac ;;\n", out);
}

void generate_completion(FILE *out)
{
    fputs("# shellcheck shell=bash\n"
          "_filterd() {\n"
          "    local current=$2 previous=$3 words\n"
          "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
          "    COMPREPLY=()\n"
          "    local command=\n"
          "    ((COMP_CWORD > 1)) && command=${COMP_WORDS[1]}\n"
          "    case $command in\n",
          out);
    for (size_t i = 0; program_subcommand.subcommands[i]; i++)
        write_subcommand(out, program_subcommand.subcommands[i]);
    write_subcommand(out, &program_subcommand);
    fputs("    esac\n"
          "    compopt +o default 2>/dev/null\n"
          "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$current\")\n"
          "}\n"
          "complete -o default -F _filterd filterd\n",
          out);
}
