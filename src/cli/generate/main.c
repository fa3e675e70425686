/* main.c: filterd-generate, which the build runs. It is not installed. */
#include <stdlib.h>

#include "cli/generate/generate.h"

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*write)(FILE *out);
    } files[] = {{"manual", generate_manual},
                 {"completion", generate_completion},
                 {"config", generate_config}};
    for (size_t i = 0; i < COUNT_OF(files) && argc == 2; i++)
        if (strcmp(argv[1], files[i].name) == 0) {
            files[i].write(stdout);
            return fflush(stdout) == 0 && !ferror(stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
        }
    fputs("Usage: filterd-generate manual|completion|config\n", stderr);
    return EXIT_USAGE;
}
