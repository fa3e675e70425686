/* packing.h: compressing a batch by itself. Each of these formats allows such parts in a row. */
#pragma once

#include <zstd.h>

#include "base/buffer.h"

/* All zeros is ready. One thread may use it at a time. */
struct packer {
    struct buffer gzip_room;
    ZSTD_CCtx *zstd;
};

/* `compression` is as a stream names it. The result replaces what `out` held. */
enum status packer_pack(struct packer *packer, const char *compression, struct bytes text,
                        struct buffer *out);
void packer_free(struct packer *packer);
