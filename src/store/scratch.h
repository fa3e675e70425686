/* scratch.h: tables that lie in nameless files, for a filter that does not fit in memory. */
#pragma once

#include "filter/memory.h"

/* The files are on the disk of `path`, which is borrowed and is not touched. */
struct table_allocator scratch_tables(const char *path);
