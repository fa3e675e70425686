/* keyfile.c: the reader's threads, and putting their blocks back in order.
 *
 * A thread cuts a block in its turn and then parses it while others cut. It cannot know whether
 * the block starts inside a quoted cell, nor the length of earlier hex keys, so it assumes the
 * usual. keyfile_next() does know, and parses the block again if the thread was wrong. */
#include "input/keyfile.h"

#include <errno.h>
#include <inttypes.h>
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "input/cutter.h"

enum {
    MAX_THREADS = 16, /* more would only wait for their turn to read */
    SPARE_SLOTS = 6,  /* beyond one a thread: for the caller to hold, and to even out the pace */
    BLOCK_BYTES = 512 * KiB, /* stays in a core's cache while it is parsed */
    LARGE_BATCH_FACTOR = 8,
    MAX_MULTILINE_ROW_BYTES = 16 * MiB,
};

struct slot {
    struct block block;
    bool is_parsed;
};

struct keyfile {
    struct keyfile_options options;
    pthread_t threads[MAX_THREADS];
    size_t n_threads, n_slots;
    struct slot slots[MAX_THREADS + SPARE_SLOTS]; /* block i is in slot i % n_slots */

    pthread_mutex_t cutter_mutex;
    struct cutter cutter;

    pthread_mutex_t mutex; /* guards this group and is_parsed */
    pthread_cond_t parsed, released;
    uint64_t n_cut, n_released;
    uint64_t oversized_end; /* to bound memory, cutting waits until this many are released */
    bool is_all_cut, is_closing;

    /* The caller's thread alone. */
    uint64_t n_given;
    uint64_t line_number; /* of the first line not yet given out */
    struct buffer unfinished_row;
    struct keyfile_totals totals;
    bool has_logged[N_SURPRISES];
    enum status status;
    char message[STATUS_MESSAGE_BYTES];
};

/* Only a long line or row makes a block this large. */
static bool is_oversized(const struct keyfile *keyfile, size_t size_bytes)
{
    return size_bytes > 4 * keyfile->cutter.block_bytes;
}

static struct slot *wait_for_free_slot(struct keyfile *keyfile)
{
    pthread_mutex_lock(&keyfile->mutex);
    while (!keyfile->is_closing && (keyfile->n_cut - keyfile->n_released == keyfile->n_slots ||
                                    keyfile->n_released < keyfile->oversized_end))
        pthread_cond_wait(&keyfile->released, &keyfile->mutex);
    struct slot *slot =
        keyfile->is_closing ? NULL : &keyfile->slots[keyfile->n_cut % keyfile->n_slots];
    pthread_mutex_unlock(&keyfile->mutex);
    return slot;
}

static struct slot *cut_next_block(struct keyfile *keyfile)
{
    pthread_mutex_lock(&keyfile->cutter_mutex);
    struct slot *slot = keyfile->cutter.is_done ? NULL : wait_for_free_slot(keyfile);
    if (slot) {
        cutter_cut(&keyfile->cutter, &slot->block);
        pthread_mutex_lock(&keyfile->mutex);
        keyfile->n_cut++;
        keyfile->is_all_cut = keyfile->cutter.is_done;
        if (is_oversized(keyfile, slot->block.text.size))
            keyfile->oversized_end = keyfile->n_cut;
        pthread_mutex_unlock(&keyfile->mutex);
    }
    pthread_mutex_unlock(&keyfile->cutter_mutex);
    return slot;
}

static void *run_thread(void *argument)
{
    struct keyfile *keyfile = argument;
    for (struct slot *slot; (slot = cut_next_block(keyfile));) {
        if (slot->block.status == STATUS_OK)
            block_parse(&slot->block, &keyfile->options, keyfile->options.format);
        pthread_mutex_lock(&keyfile->mutex);
        slot->is_parsed = true;
        pthread_mutex_unlock(&keyfile->mutex);
        pthread_cond_signal(&keyfile->parsed);
    }
    return NULL;
}

/* Also reports a missing file now, rather than after reading all those before it, and one that
 * the output would replace or feed without end. */
static enum status measure_inputs(const struct keyfile_options *options, uint64_t *size_bytes)
{
    struct stat output;
    bool has_output = options->output_path
                          ? stat(options->output_path, &output) == 0
                          : options->prints_lines && fstat(STDOUT_FILENO, &output) == 0;
    bool is_known = true;
    for (size_t i = 0; i < options->n_paths; i++) {
        const char *path = options->paths[i];
        struct stat file;
        if ((strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &file) : stat(path, &file)) < 0)
            return fail_errno("%s: cannot open", path);
        if (has_output && S_ISREG(file.st_mode) && file.st_dev == output.st_dev &&
            file.st_ino == output.st_ino)
            return fail_with(STATUS_INVALID, "%s is both an input and the output",
                             cutter_file_name(path));
        is_known &= S_ISREG(file.st_mode);
        *size_bytes = is_known ? *size_bytes + (uint64_t)file.st_size : 0;
    }
    return STATUS_OK;
}

static enum status start_threads(struct keyfile *keyfile)
{
    keyfile->cutter.stop_fd = eventfd(0, EFD_CLOEXEC);
    if (keyfile->cutter.stop_fd < 0)
        return fail_errno("cannot start reading");
    size_t factor = keyfile->options.wants_large_batches ? LARGE_BATCH_FACTOR : 1;
    size_t n_threads = min_u64((uint64_t)omp_get_max_threads(), MAX_THREADS / factor);
    keyfile->cutter.block_bytes = BLOCK_BYTES * factor;
    keyfile->n_slots = n_threads + SPARE_SLOTS;
    for (; keyfile->n_threads < n_threads; keyfile->n_threads++) {
        /* Not thread_start(): with SIGTTIN blocked, a background job's read would fail. */
        errno = pthread_create(&keyfile->threads[keyfile->n_threads], NULL, run_thread, keyfile);
        if (errno != 0)
            return fail_errno("cannot start a thread");
    }
    return STATUS_OK;
}

enum status keyfile_open(const struct keyfile_options *options, struct keyfile **out)
{
    static const char *const standard_input[] = {"-"};
    struct keyfile *keyfile = malloc(sizeof *keyfile);
    if (!keyfile)
        return fail_no_memory();
    *keyfile = (struct keyfile){
        .options = *options,
        .cutter_mutex = PTHREAD_MUTEX_INITIALIZER,
        .cutter = {.options = &keyfile->options, .stop_fd = -1},
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .parsed = PTHREAD_COND_INITIALIZER,
        .released = PTHREAD_COND_INITIALIZER,
        .totals.format = options->format,
    };
    if (options->n_paths == 0) {
        keyfile->options.paths = standard_input;
        keyfile->options.n_paths = 1;
    }
    enum status status = measure_inputs(&keyfile->options, &keyfile->totals.input_bytes);
    if (status == STATUS_OK)
        status = start_threads(keyfile);
    if (status == STATUS_OK)
        *out = keyfile;
    else
        keyfile_close(keyfile);
    return status;
}

void keyfile_close(struct keyfile *keyfile)
{
    if (!keyfile)
        return;
    pthread_mutex_lock(&keyfile->mutex);
    keyfile->is_closing = true;
    pthread_mutex_unlock(&keyfile->mutex);
    pthread_cond_signal(&keyfile->released);
    if (keyfile->cutter.stop_fd >= 0) {
        eventfd_write(keyfile->cutter.stop_fd, 1);
        for (size_t i = 0; i < keyfile->n_threads; i++)
            pthread_join(keyfile->threads[i], NULL);
        close(keyfile->cutter.stop_fd);
    }
    for (size_t i = 0; i < keyfile->n_slots; i++)
        block_free(&keyfile->slots[i].block);
    cutter_free(&keyfile->cutter);
    buffer_free(&keyfile->unfinished_row);
    free(keyfile);
}

/* Parses the block again if its thread assumed wrongly, and keeps its unfinished last row. */
static void join_to_previous(struct keyfile *keyfile, struct block *block)
{
    struct buffer *row = &keyfile->unfinished_row;
    struct key_format format = keyfile->totals.format;
    if (row->size > 0) {
        buffer_append(row, block->text.data, block->text.size);
        struct buffer joined = *row;
        *row = block->text;
        row->size = 0;
        block->text = joined;
        block_parse(block, &keyfile->options, format);
    } else if (format.hex_bytes != 0 && block->format.hex_bytes != format.hex_bytes) {
        block_parse(block, &keyfile->options, format);
    }

    size_t left_bytes = block->text.size - block->parsed_bytes;
    if (block->status == STATUS_OK && left_bytes > 0) {
        buffer_append(row, block->text.data + block->parsed_bytes, left_bytes);
        if (block->ends_file)
            block_fail(block,
                       fail_with(STATUS_INVALID, "a quote is never closed" NO_QUOTING_ADVICE),
                       true);
        else if (left_bytes > MAX_MULTILINE_ROW_BYTES)
            block_fail(block,
                       fail_with(STATUS_INVALID, "a quote is not closed within the limit of %s",
                                 text_size(MAX_MULTILINE_ROW_BYTES).text),
                       true);
    }
    if (row->failed || block->text.failed)
        block_fail(block, fail_no_memory(), true);
}

static void log_surprises(struct keyfile *keyfile, const struct block *block)
{
    static const char *const meanings[N_SURPRISES] = {
        [SURPRISE_SPACES] = "a space or tab at either end of a text key is part of it",
        [SURPRISE_RETURN] = "a carriage return within a text key is part of it",
        [SURPRISE_MULTILINE] = "a quoted cell runs over several lines, which make one row",
    };
    size_t n_title_lines = block->starts_file ? block->layout.n_title_lines : 0;
    if (n_title_lines > 0)
        log_info("%s: skipped %zu line%s above the header", block->file_name, n_title_lines,
                 n_title_lines == 1 ? "" : "s");
    for (size_t i = 0; i < N_SURPRISES; i++)
        if (block->first_lines[i] > 0 && !keyfile->has_logged[i]) {
            log_warning("%s: line %" PRIu64 ": %s, here and below", block->file_name,
                        keyfile->line_number + block->first_lines[i] - 1, meanings[i]);
            keyfile->has_logged[i] = true;
        }
}

static void count_block(struct keyfile *keyfile, struct block *block)
{
    if (block->starts_file)
        keyfile->line_number = 1 + block->layout.n_header_lines;
    log_surprises(keyfile, block);
    block->batch.first_line_number = keyfile->line_number;
    keyfile->line_number += block->n_lines;

    struct keyfile_totals *totals = &keyfile->totals;
    totals->format = block->format;
    totals->n_keys += block->batch.n_keys;
    totals->read_bytes = block->read_bytes;
}

static enum status report_failure(const struct keyfile *keyfile, const struct block *block)
{
    if (!block->is_line_error)
        return fail_with(block->status, "%s: %s", block->file_name, block->message);
    bool suspects_damage = block->is_unverified && keyfile->totals.n_keys > 0;
    return fail_with(block->status, "%s: line %" PRIu64 ": %s%s", block->file_name,
                     keyfile->line_number, block->message,
                     suspects_damage ? " (or the compressed data is damaged)" : "");
}

/* Call with the mutex held. */
static bool next_is_known(const struct keyfile *keyfile)
{
    if (keyfile->n_given == keyfile->n_cut)
        return keyfile->is_all_cut;
    return keyfile->slots[keyfile->n_given % keyfile->n_slots].is_parsed;
}

bool keyfile_is_ready(struct keyfile *keyfile)
{
    pthread_mutex_lock(&keyfile->mutex);
    bool is_ready = next_is_known(keyfile);
    pthread_mutex_unlock(&keyfile->mutex);
    return is_ready;
}

enum status keyfile_next(struct keyfile *keyfile, struct key_batch **out)
{
    *out = NULL;
    if (keyfile->status != STATUS_OK)
        return fail_with(keyfile->status, "%s", keyfile->message);
    pthread_mutex_lock(&keyfile->mutex);
    while (!next_is_known(keyfile))
        pthread_cond_wait(&keyfile->parsed, &keyfile->mutex);
    bool has_ended = keyfile->n_given == keyfile->n_cut;
    pthread_mutex_unlock(&keyfile->mutex);
    if (has_ended)
        return STATUS_OK;

    struct block *block = &keyfile->slots[keyfile->n_given % keyfile->n_slots].block;
    if (block->status != STATUS_OK && !block->is_line_error)
        return report_failure(keyfile, block);
    join_to_previous(keyfile, block);
    count_block(keyfile, block);
    if (block->status != STATUS_OK) {
        keyfile->status = report_failure(keyfile, block);
        memcpy(keyfile->message, status_message(), strlen(status_message()) + 1);
    }
    keyfile->n_given++;
    *out = &block->batch;
    return STATUS_OK;
}

void keyfile_release(struct keyfile *keyfile)
{
    struct slot *slot = &keyfile->slots[keyfile->n_released % keyfile->n_slots];
    if (is_oversized(keyfile, slot->block.text.capacity))
        block_free(&slot->block);
    pthread_mutex_lock(&keyfile->mutex);
    slot->is_parsed = false;
    keyfile->n_released++;
    pthread_mutex_unlock(&keyfile->mutex);
    pthread_cond_signal(&keyfile->released);
}

const struct keyfile_totals *keyfile_totals(const struct keyfile *keyfile)
{
    return &keyfile->totals;
}

struct short_text keyfile_skipped(const struct keyfile_totals *totals)
{
    static const char *const names[N_SKIPS] = {[SKIP_EMPTY] = "empty cell",
                                               [SKIP_COMMENT] = "comment line",
                                               [SKIP_TITLE] = "title line",
                                               [SKIP_RARE] = "rare key"};
    struct short_text list = {""};
    for (size_t i = 0; i < N_SKIPS; i++) {
        size_t used = strlen(list.text);
        uint64_t count = totals->n_skipped[i];
        if (count > 0)
            snprintf(list.text + used, sizeof list.text - used, "%s %" PRIu64 " %s%s",
                     used ? "," : "; skipped", count, names[i], count == 1 ? "" : "s");
    }
    return list;
}
