/* unpack.h: what libarchive reads. These streams wait for input whatever a read asks. */
#pragma once

#include "input/stream.h"

/* Whether data with this first line may be packed. libarchive reads far ahead to tell, which a
 * slow pipe of text must not wait for. */
bool unpack_is_worth_trying(struct bytes first_line);

/* Pushes a stream of members for tar, zip and 7z, a compressed one for xz, bzip2 and lz4, and
 * otherwise one that passes the bytes on. */
enum status unpack_push(struct stream **top);
