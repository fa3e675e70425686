/* shard.c: the files of a job. */
#include "cli/dedup/shard.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <xxhash.h>

#include "input/json.h"

enum {
    /* A batch ends with the line that reaches this. Marks in stored filters depend on it. */
    BATCH_BYTES = 2 * MiB,
    MAX_LINE_BYTES = 64 * MiB,
    HEAD_BYTES = 4 * KiB, /* so do they on this */
    USUAL_COMPRESSION = 3,
};

#define DONE_ATTRIBUTE "user.filterd.done"

static enum status output_path(const struct shard *shard, const char *directory, char *path)
{
    return snprintf(path, PATH_MAX, "%s/%s", directory, shard->name) < PATH_MAX
               ? STATUS_OK
               : fail_with(STATUS_INVALID, "the path %.64s... is too long", directory);
}

static enum status open_reader(struct shard_reader *reader, const char *path)
{
    reader->source = (struct source){.path = path, .stop_fd = -1};
    enum status status = source_next_text(&reader->source);
    if (status != STATUS_OK)
        return status;
    struct source_state state = source_state(&reader->source);
    if (!reader->source.text || state.own_name != path)
        return fail_with(STATUS_INVALID, "this is an archive: unpack it, and name its files");
    snprintf(reader->compression, sizeof reader->compression, "%s",
             state.compression ? state.compression : "");
    return STATUS_OK;
}

static enum status hash_head(struct stream *text, uint64_t *hash)
{
    enum status status = STATUS_OK;
    while (status == STATUS_OK && stream_ahead(text).size < HEAD_BYTES && !text->is_drained)
        status = stream_look_ahead(text, STREAM_WAIT);
    *hash = XXH3_64bits(stream_ahead(text).data, min_u64(stream_ahead(text).size, HEAD_BYTES));
    return status;
}

static enum status describe(struct shard *shard, const char *directory)
{
    char path[PATH_MAX];
    struct stat input, output;
    if (strcmp(shard->path, "-") == 0)
        return fail_with(STATUS_INVALID, "standard input has no name for its output: name files");
    if (stat(shard->path, &input) < 0)
        return fail_errno("cannot open");
    if (!S_ISREG(input.st_mode))
        return fail_with(STATUS_INVALID, "this is not a regular file: name the files themselves");
    if (!realpath(shard->path, path))
        return fail_errno("cannot open");
    shard->name = basename(shard->path);
    shard->identity = shard->chain = XXH3_64bits(basename(path), strlen(basename(path)));
    shard->stamp = disk_stamp(shard->path);
    enum status status = output_path(shard, directory, path);
    if (status != STATUS_OK)
        return status;
    if (stat(path, &output) == 0 && output.st_dev == input.st_dev && output.st_ino == input.st_ino)
        return fail_with(STATUS_INVALID, "its output would take its place: give -o another folder");
    struct shard_reader reader = {0};
    status = open_reader(&reader, shard->path);
    if (status == STATUS_OK)
        status = hash_head(reader.source.text, &shard->head);
    source_close(&reader.source);
    shard->stored_bytes = (uint64_t)input.st_size;
    shard->text_bytes = shard->stored_bytes * (reader.compression[0] ? USUAL_COMPRESSION : 1);
    return status;
}

struct label {
    uint64_t hash;
    const char *path;
};

static int compare_labels(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint64_t));
}

/* No two may share an output. Nor may a filter take two for one, or it would keep both copies. */
static enum status check_names(const struct shard *shards, size_t n_shards)
{
    struct label *labels = malloc(2 * n_shards * sizeof *labels);
    if (!labels)
        return fail_no_memory();
    for (size_t i = 0; i < n_shards; i++) {
        const struct shard *shard = &shards[i];
        labels[2 * i] = (struct label){XXH3_64bits(shard->name, strlen(shard->name)), shard->path};
        labels[2 * i + 1] = (struct label){shard->identity + shard->head, shard->path};
    }
    qsort(labels, 2 * n_shards, sizeof *labels, compare_labels);
    enum status status = STATUS_OK;
    for (size_t i = 1; status == STATUS_OK && i < 2 * n_shards; i++)
        if (labels[i - 1].hash == labels[i].hash)
            status = fail_with(STATUS_INVALID,
                               "%s and %s have the same name, or link to it: if they differ, run "
                               "one after the other, with the same filter and another -o",
                               labels[i - 1].path, labels[i].path);
    free(labels);
    return status;
}

enum status shards_list(const struct text_list *paths, const char *directory, struct shard **out)
{
    struct shard *shards = *out = calloc(paths->n_items, sizeof *shards);
    if (!shards)
        return fail_no_memory();
    for (size_t i = 0; i < paths->n_items; i++) {
        shards[i].path = paths->items[i];
        enum status status = describe(&shards[i], directory);
        if (status != STATUS_OK)
            return fail_with(status, "%s: %s", shards[i].path, status_message());
    }
    return check_names(shards, paths->n_items);
}

/* ---- Reading ---- */

static enum status read_bulk(struct stream *stream, struct buffer *lines)
{
    enum status status = STATUS_OK;
    while (status == STATUS_OK && lines->size + STREAM_MIN_ROOM_BYTES < BATCH_BYTES &&
           !stream_has_ended(stream)) {
        size_t size = 0;
        status = stream_read(stream, STREAM_WAIT, lines->data + lines->size,
                             BATCH_BYTES - 1 - lines->size, &size);
        lines->size += size;
    }
    return status;
}

/* Sets *is_full unless the input ends first. */
static enum status read_to_line_end(struct stream *stream, struct buffer *lines, bool *is_full)
{
    const char *feed = memrchr(lines->data, '\n', lines->size);
    size_t line_start = feed ? (size_t)(feed + 1 - lines->data) : 0;
    while (!*is_full && !stream_has_ended(stream)) {
        enum status status =
            stream_ahead(stream).size > 0 ? STATUS_OK : stream_look_ahead(stream, STREAM_WAIT);
        if (status != STATUS_OK)
            return status;
        struct bytes ahead = stream_ahead(stream);
        feed = memchr(ahead.data, '\n', ahead.size);
        size_t size = feed ? (size_t)(feed + 1 - ahead.data) : ahead.size;
        if (lines->size + size - line_start > MAX_LINE_BYTES) {
            lines->size = line_start;
            return fail_with(STATUS_FULL, "a line may have %s", text_size(MAX_LINE_BYTES).text);
        }
        buffer_append(lines, ahead.data, size);
        stream->start += size;
        *is_full = lines->failed || (feed && lines->size >= BATCH_BYTES);
    }
    return STATUS_OK;
}

enum status shard_read(struct shard_reader *reader, const struct shard *shard, struct buffer *lines)
{
    bool is_full = false;
    lines->size = 0;
    enum status status = reader->source.text ? STATUS_OK : open_reader(reader, shard->path);
    if (status == STATUS_OK && !buffer_reserve(lines, BATCH_BYTES + STREAM_AHEAD_BYTES))
        status = fail_no_memory();
    if (status == STATUS_OK)
        status = read_bulk(reader->source.text, lines);
    if (status == STATUS_OK)
        status = read_to_line_end(reader->source.text, lines, &is_full);
    if (status == STATUS_OK && (lines->failed || !buffer_reserve(lines, 1 + JSON_PADDING_BYTES)))
        status = fail_no_memory();
    if (status == STATUS_OK)
        memset(lines->data + lines->size, '\n', 1 + JSON_PADDING_BYTES);
    reader->stored_bytes = source_state(&reader->source).stored_bytes;
    reader->has_ended = status != STATUS_OK || !is_full;
    if (reader->has_ended)
        source_close(&reader->source);
    return status;
}

/* ---- Writing ---- */

static enum status fail_different(const struct shard_writer *writer)
{
    return fail_with(STATUS_EXISTS,
                     "%s exists, and is not what this job makes; it was left as it is: remove "
                     "it, or give -o another folder",
                     writer->draft.file.path);
}

static enum status compare(struct shard_writer *writer, struct bytes data)
{
    char earlier[64 * KiB];
    if (writer->compared_bytes + data.size > writer->draft.file.size_bytes)
        return fail_different(writer);
    for (size_t at = 0, size; at < data.size; at += size, writer->compared_bytes += size) {
        size = min_u64(data.size - at, sizeof earlier);
        enum status status = disk_read(&writer->draft.file, writer->compared_bytes, earlier, size);
        if (status != STATUS_OK)
            return status;
        if (memcmp(earlier, data.data + at, size) != 0)
            return fail_different(writer);
    }
    return STATUS_OK;
}

static enum status open_writer(struct shard_writer *writer, const char *path)
{
    *writer = (struct shard_writer){.is_open = true};
    enum status status = disk_open(&writer->draft.file, path, O_RDONLY);
    writer->compares = status != STATUS_NOT_FOUND;
    if (!writer->compares)
        status = draft_open(&writer->draft, path, MODE_BY_UMASK);
    writer->draft.keeps_existing = true;
    return status;
}

enum status shard_write(struct shard_writer *writer, const struct shard *shard,
                        const char *directory, struct bytes data)
{
    char path[PATH_MAX];
    enum status status = output_path(shard, directory, path);
    if (status == STATUS_OK && !writer->is_open)
        status = open_writer(writer, path);
    if (status != STATUS_OK)
        return status;
    return writer->compares ? compare(writer, data)
                            : draft_append(&writer->draft, data.data, data.size);
}

void shard_writer_close(struct shard_writer *writer)
{
    if (writer->is_open)
        draft_close(&writer->draft);
    writer->is_open = false;
}

static uint64_t seal(const struct shard *shard, uint64_t job, uint64_t output_bytes)
{
    uint64_t facts[] = {shard->stamp, job, output_bytes};
    return XXH3_64bits(facts, sizeof facts);
}

enum status shard_publish(struct shard_writer *writer, const struct shard *shard, uint64_t job)
{
    const struct disk_file *file = &writer->draft.file;
    if (writer->compares && writer->compared_bytes != file->size_bytes)
        return fail_different(writer);
    uint64_t done[] = {seal(shard, job, file->size_bytes), shard->mark};
    fsetxattr(file->fd, DONE_ATTRIBUTE, done, sizeof done, 0);
    return writer->compares ? STATUS_OK : draft_publish(&writer->draft);
}

bool shard_find_mark(const struct shard *shard, const char *directory, uint64_t job, uint64_t *mark)
{
    char path[PATH_MAX];
    struct stat about;
    uint64_t done[2];
    if (output_path(shard, directory, path) != STATUS_OK || stat(path, &about) < 0 ||
        getxattr(path, DONE_ATTRIBUTE, done, sizeof done) != sizeof done)
        return false;
    *mark = done[1];
    return done[0] == seal(shard, job, (uint64_t)about.st_size);
}
