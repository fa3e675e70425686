/* scratch.h: a private temporary directory, and a TLS certificate to put in it. */
#pragma once

#include <limits.h>

#include "base/status.h"

struct scratch_path {
    char text[PATH_MAX];
};

/* Makes *dir, unless it is made already. All zeros is one that is not. */
enum status scratch_make(struct scratch_path *dir, const char *parent);
void scratch_remove(struct scratch_path *dir); /* with all that it holds, if it is made */

struct scratch_path scratch_file(const struct scratch_path *dir, const char *name);

/* One PEM file with a new key and a self-signed certificate for 127.0.0.1. */
enum status scratch_write_certificate(const char *path);
