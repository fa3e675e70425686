/* generate.h: files that are written from the declarations of subcommands and options. */
#pragma once

#include "cli/help.h"
#include "cli/invocation.h"

void generate_manual(FILE *out);     /* filterd.1 */
void generate_completion(FILE *out); /* for bash */
void generate_config(FILE *out);     /* filterd.conf */
