/* support.h: what the fuzz targets share. With it linked in, every checksum is 0, so that altered
 * inputs reach the code behind the checksums. */
#pragma once

#include <assert.h>

#include "filter/filter.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* An input is a run of parts, each a u16 length and that many bytes. */
struct bytes fuzz_take_part(struct bytes *input);
void fuzz_put_part(struct buffer *input, struct bytes part);

enum { N_PARTS = 4 };

/* Each part ends where its memory does, so an overrun shows, and starts misaligned. */
void fuzz_with_parts(struct bytes input, void (*check)(const struct bytes parts[N_PARTS]));

/* Small enough to keep runs quick. Call fuzz_check_memory() when all is freed. */
struct filter_memory fuzz_memory(void);
void fuzz_check_memory(void);

/* Puts a loaded filter to work: it must keep the keys it accepts, and survive being stored. */
void fuzz_use_filter(struct filter *filter);

/* Writes a file in the working directory; an empty one is removed instead. */
void fuzz_write_file(const char *path, struct bytes content);

#define FUZZ_DIRECTORY_FILES                                                                       \
    {                                                                                              \
        "snapshot", "filter-0000000003", "log-0000000003", "log-0000000002"                        \
    }
