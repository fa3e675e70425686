/* shard.h: reading an input in batches, and writing its output. One thread may use a reader at a
 * time, and another the writer. */
#pragma once

#include "cli/dedup/job.h"
#include "input/source.h"

/* Checks all that can be known before the work, and changes nothing. The caller frees *out. */
enum status shards_list(const struct text_list *paths, const char *directory, struct shard **out);

/* All zeros is at the start. */
struct shard_reader {
    struct source source;
    char compression[16]; /* empty for none; set by the first read */
    uint64_t stored_bytes;
    bool has_ended;
};

/* Replaces `lines` by the next batch, which is empty only if it is the last. STATUS_FULL if the
 * line after those in `lines` is too long. */
enum status shard_read(struct shard_reader *reader, const struct shard *shard,
                       struct buffer *lines);

/* An output that exists is never replaced: it is compared with what would have been written. */
struct shard_writer {
    struct draft draft;
    bool is_open, compares;
    uint64_t compared_bytes;
};

enum status shard_write(struct shard_writer *writer, const struct shard *shard,
                        const char *directory, struct bytes data);
void shard_writer_close(struct shard_writer *writer);

/* A finished output carries the shard's last mark in an extended attribute, with a hash of the
 * input's stamp and of `job`. That only saves time: without it the shard is done again. */
enum status shard_publish(struct shard_writer *writer, const struct shard *shard, uint64_t job);
bool shard_find_mark(const struct shard *shard, const char *directory, uint64_t job,
                     uint64_t *mark);
