/* lazy_file.c: which pieces a key needs, and when to stop picking and read the rest. */
#include "store/lazy_file.h"

#include <stdlib.h>

#include "filter/layout.h"
#include "store/piece_file.h"

enum {
    MIN_PIECES = 16,     /* fewer load in some milliseconds */
    PIECES_FOR_KEY = 16, /* one thread reads a key's pieces, and up to 16 read a whole file */
    PIECE_LINES = PIECE_TABLE_BYTES / LINE_BYTES,
};

struct lazy_file {
    struct piece_reader reader; /* its outline has the shapes, and does not turn with the filter */
    struct filter *filter;
    size_t n_read; /* under the lock */
    atomic_bool is_whole;
};

static bool can_wait(const struct piece_reader *reader)
{
    bool can = reader->plan.n_table_pieces >= MIN_PIECES &&
               reader->plan.n_layers == filter_n_layers(reader->outline);
    for (size_t i = 0; can && i < reader->plan.n_layers; i++)
        can = layout_of(filter_layer(reader->outline, i)->shape.kind)->probed_lines != NULL;
    return can;
}

enum status lazy_file_open(const char *path, struct filter_memory memory, bool reads_all,
                           struct filter **filter, struct lazy_file **out)
{
    struct lazy_file *file = calloc(1, sizeof *file);
    if (!file)
        return fail_no_memory();
    struct piece_reader *reader = &file->reader;
    enum status status = piece_reader_open(reader, path);
    if (status == STATUS_OK && !reads_all && can_wait(reader)) {
        reader->deferred = calloc(reader->plan.n_table_pieces, sizeof *reader->deferred);
        status = reader->deferred ? STATUS_OK : fail_no_memory();
    }
    if (status == STATUS_OK)
        status = piece_reader_load(reader, memory, &file->filter);
    if (status != STATUS_OK) {
        lazy_file_close(file);
        return status;
    }
    file->is_whole = !reader->deferred;
    if (file->is_whole)
        disk_close(&reader->file);
    *filter = file->filter;
    *out = file;
    return STATUS_OK;
}

void lazy_file_close(struct lazy_file *file)
{
    if (!file)
        return;
    free(file->reader.deferred);
    piece_reader_close(&file->reader);
    free(file);
}

bool lazy_file_is_whole(const struct lazy_file *file)
{
    return file->is_whole;
}

size_t lazy_file_max_keys(const struct lazy_file *file)
{
    return file->reader.plan.n_table_pieces / PIECES_FOR_KEY;
}

static enum status read_rest(struct lazy_file *file)
{
    enum status status =
        file->is_whole ? STATUS_OK : piece_reader_load_tables(&file->reader, file->filter);
    file->is_whole = status == STATUS_OK;
    if (file->is_whole)
        disk_close(&file->reader.file);
    return status;
}

enum status lazy_file_read_all(struct lazy_file *file, struct rwlock *lock)
{
    if (file->is_whole)
        return STATUS_OK;
    rwlock_write(lock);
    enum status status = read_rest(file);
    rwlock_end_write(lock);
    return status;
}

/* With half of the pieces, most huge pages are taken anyway, and lookups can stop coming here. */
static enum status read_piece(struct lazy_file *file, struct rwlock *lock, uint64_t number)
{
    const struct deferred_piece *piece = &file->reader.deferred[number];
    if (piece->is_loaded)
        return STATUS_OK;
    enum status status = STATUS_OK;
    rwlock_write(lock);
    if (file->n_read >= file->reader.plan.n_table_pieces / 2) {
        status = read_rest(file);
    } else if (!piece->is_loaded) {
        status = piece_reader_load_table(&file->reader, file->filter, number);
        file->n_read += status == STATUS_OK;
    }
    rwlock_end_write(lock);
    return status;
}

static enum status read_key(struct lazy_file *file, struct rwlock *lock, uint64_t digest)
{
    enum status status = STATUS_OK;
    for (size_t i = 0, first_piece = 0; i < file->reader.plan.n_layers; i++) {
        const struct layer *layer = filter_layer(file->reader.outline, i);
        struct line_span spans[LAYOUT_MAX_KEY_LINES];
        size_t n_spans = layout_of(layer->shape.kind)->probed_lines(&layer->shape, digest, spans);
        for (size_t j = 0; j < n_spans; j++)
            for (uint64_t piece = spans[j].first / PIECE_LINES;
                 status == STATUS_OK && piece <= spans[j].last / PIECE_LINES; piece++)
                status = read_piece(file, lock, first_piece + piece);
        first_piece += divide_up(layer->size_bytes, PIECE_TABLE_BYTES);
    }
    return status;
}

enum status lazy_file_read(struct lazy_file *file, struct rwlock *lock, const uint64_t *digests,
                           size_t n_keys)
{
    if (n_keys > lazy_file_max_keys(file))
        return lazy_file_read_all(file, lock);
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && !file->is_whole && i < n_keys; i++)
        status = read_key(file, lock, digests[i]);
    return status;
}
