/* assumptions.c: a search tree of items, each a name and then a format, as two C strings. */
#include "client/assumptions.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

enum status assumptions_set(struct assumptions *assumptions, const char *filter,
                            const char *key_format)
{
    char **place = tfind(filter, &assumptions->tree, compare_names);
    char *old = place ? *place : NULL, *item;
    if (!key_format) {
        tdelete(filter, &assumptions->tree, compare_names);
    } else if (asprintf(&item, "%s%c%s", filter, '\0', key_format) < 0) {
        return fail_no_memory();
    } else if (place) {
        *place = item;
    } else if (!tsearch(item, &assumptions->tree, compare_names)) {
        free(item);
        return fail_no_memory();
    }
    free(old);
    return STATUS_OK;
}

const char *assumptions_find(const struct assumptions *assumptions, const char *filter)
{
    char *const *place = tfind(filter, &assumptions->tree, compare_names);
    return place ? *place + strlen(*place) + 1 : NULL;
}

void assumptions_free(struct assumptions *assumptions)
{
    tdestroy(assumptions->tree, free);
}
