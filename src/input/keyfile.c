/* keyfile.c: the reader's threads, and putting their blocks back in order.
 *
 * A thread cuts a block from an input that no other is cutting, and parses it while others cut.
 * Decompressing is slower than all the rest, so while one input is at it, the next is opened too.
 */
#include "input/keyfile.h"

#include <errno.h>
#include <inttypes.h>
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "input/cutter.h"
#include "input/sequencer.h"

enum {
    MAX_THREADS = 16,            /* more would only wait for their turn to read */
    SPARE_BLOCKS = 4,            /* beyond one a thread, to even out the pace */
    BLOCK_BYTES = 512 * KiB,     /* stays in a core's cache while it is parsed */
    BASES_BLOCK_BYTES = 2 * MiB, /* enough to repay a launch or a request */
    BASES_BLOCKS_A_THREAD = 2,   /* answers come late and out of order */
    LARGE_BATCH_FACTOR = 8,
    WAITING_BYTES = 64 * MiB, /* of all the inputs whose turn has not come */
};

struct slot {
    struct block block;
    enum { SLOT_CUT, SLOT_PARSING, SLOT_PARSED } state;
    size_t weight; /* in blocks: a long line counts for many */
    STAILQ_ENTRY(slot) link;
};

STAILQ_HEAD(slot_queue, slot);

struct input {
    struct cutter cutter;       /* the thread's that set `is_being_cut` */
    struct sequencer sequencer; /* the caller's thread's */

    struct slot_queue slots; /* cut, and not yet given out */
    size_t weight;           /* of those */
    bool is_being_cut, is_all_cut, allows_next;
    uint64_t n_surveyed_files;
};

struct keyfile {
    struct keyfile_options options;
    pthread_t threads[MAX_THREADS];
    size_t n_threads, n_started, block_bytes;
    bool *is_regular; /* for each path */
    int stop_fd;

    pthread_mutex_t mutex; /* guards this group */
    pthread_cond_t has_work, has_parsed;
    struct input inputs[MAX_THREADS]; /* path i is read in inputs[i % n_threads] */
    size_t n_opened, n_finished, n_idle;
    struct slot_queue free_slots;
    bool is_closing, lacks_memory;

    /* The caller's thread alone. */
    struct slot_queue given_slots;
    struct keyfile_totals totals;
    struct buffer header; /* given last */
};

/* ---- The threads. Call these with the mutex held. ---- */

static struct input *input_at(struct keyfile *keyfile, size_t index)
{
    return &keyfile->inputs[index % keyfile->n_threads];
}

static bool can_cut(struct keyfile *keyfile, const struct input *input)
{
    size_t most = SPARE_BLOCKS;
    if (input == input_at(keyfile, keyfile->n_finished))
        most += keyfile->n_threads * (keyfile->options.wants_bases ? BASES_BLOCKS_A_THREAD : 1);
    else if (keyfile->options.wants_lines)
        most = WAITING_BYTES / keyfile->block_bytes / (keyfile->n_threads - 1);
    return !input->is_being_cut && !input->is_all_cut && input->weight < most &&
           !keyfile->is_closing && !keyfile->lacks_memory;
}

/* A pipe waits for its turn: two paths may name one, and it could keep a thread for good. */
static bool can_open(struct keyfile *keyfile)
{
    size_t next = keyfile->n_opened, n_open = next - keyfile->n_finished;
    if (next == keyfile->options.n_paths || n_open == keyfile->n_threads)
        return false;
    return n_open == 0 || (keyfile->is_regular[next] && input_at(keyfile, next - 1)->allows_next);
}

static struct input *find_input_to_cut(struct keyfile *keyfile)
{
    const struct keyfile_options *options = &keyfile->options;
    if (can_open(keyfile)) {
        struct input *input = input_at(keyfile, keyfile->n_opened);
        input->cutter =
            (struct cutter){.options = options,
                            .block_bytes = keyfile->block_bytes,
                            .source = {.path = options->paths[keyfile->n_opened++],
                                       .stop_fd = keyfile->stop_fd,
                                       .holds_ranges = options->file_format == FORMAT_HIBP}};
        input->is_all_cut = input->allows_next = false;
        input->n_surveyed_files = 0;
    }
    for (size_t i = keyfile->n_finished; i < keyfile->n_opened; i++)
        if (can_cut(keyfile, input_at(keyfile, i)))
            return input_at(keyfile, i);
    return NULL;
}

static struct slot *cut_slot(struct keyfile *keyfile, struct input *input)
{
    struct slot *slot = STAILQ_FIRST(&keyfile->free_slots);
    if (slot)
        STAILQ_REMOVE_HEAD(&keyfile->free_slots, link);
    else if (!(slot = calloc(1, sizeof *slot))) {
        keyfile->lacks_memory = true;
        pthread_cond_signal(&keyfile->has_parsed);
        return NULL;
    }
    input->is_being_cut = true;
    if (find_input_to_cut(keyfile))
        pthread_cond_signal(&keyfile->has_work);
    pthread_mutex_unlock(&keyfile->mutex);
    const struct block *block = &slot->block;
    cutter_cut(&input->cutter, &slot->block);
    pthread_mutex_lock(&keyfile->mutex);

    slot->state = SLOT_CUT;
    slot->weight = max_u64(block->text.size / keyfile->block_bytes, 1);
    STAILQ_INSERT_TAIL(&input->slots, slot, link);
    input->weight += slot->weight;
    input->is_being_cut = false;
    input->is_all_cut = input->cutter.is_done;
    input->allows_next =
        input->is_all_cut || (block->source.is_compressed && !block->source.is_heavy);
    pthread_cond_signal(&keyfile->has_work);
    return slot;
}

static void parse_slot(struct keyfile *keyfile, const struct input *input, struct slot *slot)
{
    struct block *block = &slot->block;
    bool is_surveyed =
        survey_is_needed(&keyfile->options) && block->file_number > input->n_surveyed_files;
    slot->state = SLOT_PARSING;
    pthread_mutex_unlock(&keyfile->mutex);
    if (block->status == STATUS_OK)
        block_parse(block, keyfile->options.format, is_surveyed);
    pthread_mutex_lock(&keyfile->mutex);
    slot->state = SLOT_PARSED;
    pthread_cond_signal(&keyfile->has_parsed);
}

static bool parse_any_slot(struct keyfile *keyfile)
{
    for (size_t i = keyfile->n_finished; i < keyfile->n_opened; i++) {
        struct input *input = input_at(keyfile, i);
        for (struct slot *slot = STAILQ_FIRST(&input->slots); slot; slot = STAILQ_NEXT(slot, link))
            if (slot->state == SLOT_CUT) {
                parse_slot(keyfile, input, slot);
                return true;
            }
    }
    return false;
}

static bool cut_any_input(struct keyfile *keyfile)
{
    struct input *input = find_input_to_cut(keyfile);
    if (!input)
        return false;
    /* Reading stays on one thread, so that it never waits for another to wake. */
    struct slot *slot = cut_slot(keyfile, input);
    while (slot && keyfile->n_idle > 0 && can_cut(keyfile, input))
        slot = cut_slot(keyfile, input);
    if (slot)
        parse_slot(keyfile, input, slot);
    return true;
}

static void *run_thread(void *argument)
{
    struct keyfile *keyfile = argument;
    pthread_mutex_lock(&keyfile->mutex);
    while (!keyfile->is_closing)
        if (!parse_any_slot(keyfile) && !cut_any_input(keyfile)) {
            keyfile->n_idle++;
            pthread_cond_wait(&keyfile->has_work, &keyfile->mutex);
            keyfile->n_idle--;
        }
    pthread_mutex_unlock(&keyfile->mutex);
    return NULL;
}

/* ---- Opening and closing ---- */

/* Also reports a missing file now, rather than after reading all those before it, and one that
 * the output would replace or feed without end. */
static enum status measure_inputs(struct keyfile *keyfile)
{
    const struct keyfile_options *options = &keyfile->options;
    uint64_t *size_bytes = &keyfile->totals.input_bytes;
    struct stat output, printed;
    bool has_output = options->output_path && stat(options->output_path, &output) == 0;
    bool prints = options->prints_lines && fstat(STDOUT_FILENO, &printed) == 0;
    bool is_known = true;
    for (size_t i = 0; i < options->n_paths; i++) {
        const char *path = options->paths[i];
        struct stat file;
        if ((strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &file) : stat(path, &file)) < 0)
            return fail_errno("%s: cannot open", path);
        if ((has_output && keyfile_is_same_file(&file, &output)) ||
            (prints && keyfile_is_same_file(&file, &printed)))
            return fail_with(STATUS_INVALID, "%s is both an input and the output",
                             source_path_name(path));
        keyfile->is_regular[i] = S_ISREG(file.st_mode) && strcmp(path, "-") != 0;
        is_known &= S_ISREG(file.st_mode);
        *size_bytes = is_known ? *size_bytes + (uint64_t)file.st_size : 0;
    }
    return STATUS_OK;
}

static enum status start_threads(struct keyfile *keyfile)
{
    keyfile->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (keyfile->stop_fd < 0)
        return fail_errno("cannot start reading");
    size_t factor = keyfile->options.wants_large_batches ? LARGE_BATCH_FACTOR : 1;
    keyfile->n_threads = min_u64((uint64_t)omp_get_max_threads(), MAX_THREADS / factor);
    keyfile->block_bytes = keyfile->options.wants_bases ? BASES_BLOCK_BYTES : BLOCK_BYTES * factor;
    for (size_t i = 0; i < keyfile->n_threads; i++)
        STAILQ_INIT(&keyfile->inputs[i].slots);
    for (; keyfile->n_started < keyfile->n_threads; keyfile->n_started++) {
        /* Not thread_start(): with SIGTTIN blocked, a background job's read would fail. */
        errno = pthread_create(&keyfile->threads[keyfile->n_started], NULL, run_thread, keyfile);
        if (errno != 0)
            return fail_errno("cannot start a thread");
    }
    return STATUS_OK;
}

enum status keyfile_open(const struct keyfile_options *options, struct keyfile **out)
{
    static const char *const standard_input[] = {"-"};
    struct keyfile *keyfile = malloc(sizeof *keyfile + max_u64(options->n_paths, 1));
    if (!keyfile)
        return fail_no_memory();
    *keyfile = (struct keyfile){
        .options = *options,
        .is_regular = (bool *)(keyfile + 1),
        .stop_fd = -1,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
        .has_parsed = PTHREAD_COND_INITIALIZER,
        .totals.format = options->format,
    };
    STAILQ_INIT(&keyfile->free_slots);
    STAILQ_INIT(&keyfile->given_slots);
    if (options->n_paths == 0) {
        keyfile->options.paths = standard_input;
        keyfile->options.n_paths = 1;
    }
    enum status status = measure_inputs(keyfile);
    if (status == STATUS_OK)
        status = start_threads(keyfile);
    if (status == STATUS_OK)
        *out = keyfile;
    else
        keyfile_close(keyfile);
    return status;
}

static void free_slots(struct slot_queue *slots)
{
    for (struct slot *slot = STAILQ_FIRST(slots), *next; slot; slot = next) {
        next = STAILQ_NEXT(slot, link);
        block_free(&slot->block);
        free(slot);
    }
}

void keyfile_close(struct keyfile *keyfile)
{
    if (!keyfile)
        return;
    pthread_mutex_lock(&keyfile->mutex);
    keyfile->is_closing = true;
    pthread_mutex_unlock(&keyfile->mutex);
    pthread_cond_broadcast(&keyfile->has_work);
    if (keyfile->stop_fd >= 0) {
        eventfd_write(keyfile->stop_fd, 1);
        for (size_t i = 0; i < keyfile->n_started; i++)
            pthread_join(keyfile->threads[i], NULL);
        close(keyfile->stop_fd);
    }
    for (size_t i = 0; i < keyfile->n_threads; i++) {
        cutter_free(&keyfile->inputs[i].cutter);
        sequencer_free(&keyfile->inputs[i].sequencer);
        free_slots(&keyfile->inputs[i].slots);
    }
    free_slots(&keyfile->free_slots);
    free_slots(&keyfile->given_slots);
    buffer_free(&keyfile->header);
    free(keyfile);
}

/* ---- Giving out batches ---- */

/* Call with the mutex held. Sets *out to the input that has a block or a failure to give, or to
 * NULL at the end. Whatever the timing, the failure is the earliest input's, and the first key of
 * all fixes the length of hex keys. */
static bool next_is_known(struct keyfile *keyfile, struct input **out)
{
    struct key_format format = keyfile->totals.format;
    bool may_mix = !keyfile->options.wants_lines && (format.type != KEY_HEX || format.hex_bytes);
    for (size_t i = keyfile->n_finished; i < keyfile->n_opened; i++) {
        bool is_first = i == keyfile->n_finished;
        if (!is_first && !may_mix)
            break;
        struct input *input = *out = input_at(keyfile, i);
        const struct slot *slot = STAILQ_FIRST(&input->slots);
        if (input->sequencer.status != STATUS_OK ? is_first : slot && slot->state == SLOT_PARSED)
            return true;
        if (is_first && input->is_all_cut && !slot) {
            sequencer_free(&input->sequencer);
            keyfile->n_finished++;
            pthread_cond_signal(&keyfile->has_work);
        }
    }
    *out = NULL;
    return keyfile->n_finished == keyfile->options.n_paths || keyfile->lacks_memory;
}

bool keyfile_is_ready(struct keyfile *keyfile)
{
    struct input *input;
    pthread_mutex_lock(&keyfile->mutex);
    bool is_ready = next_is_known(keyfile, &input);
    pthread_mutex_unlock(&keyfile->mutex);
    return is_ready;
}

/* Sets *out to NULL at the end. */
static enum status take_slot(struct keyfile *keyfile, struct slot **out)
{
    struct input *input;
    pthread_mutex_lock(&keyfile->mutex);
    while (!next_is_known(keyfile, &input))
        pthread_cond_wait(&keyfile->has_parsed, &keyfile->mutex);
    enum status status = keyfile->lacks_memory ? fail_no_memory() : STATUS_OK;
    if (input && input->sequencer.status != STATUS_OK)
        status = fail_with(input->sequencer.status, "%s", input->sequencer.message);
    struct slot *slot = *out = input && status == STATUS_OK ? STAILQ_FIRST(&input->slots) : NULL;
    if (slot) {
        STAILQ_REMOVE_HEAD(&input->slots, link);
        input->weight -= slot->weight;
        if (input->sequencer.survey.is_over && !slot->block.starts_file)
            input->n_surveyed_files = slot->block.file_number;
        pthread_cond_signal(&keyfile->has_work);
    }
    pthread_mutex_unlock(&keyfile->mutex);
    if (slot)
        sequencer_take(&input->sequencer, &slot->block, &keyfile->totals);
    return status;
}

static void recycle(struct keyfile *keyfile, struct slot *slot)
{
    if (slot->block.status != STATUS_OK || slot->block.text.capacity > 4 * keyfile->block_bytes)
        block_free(&slot->block);
    pthread_mutex_lock(&keyfile->mutex);
    STAILQ_INSERT_TAIL(&keyfile->free_slots, slot, link);
    pthread_mutex_unlock(&keyfile->mutex);
}

enum status keyfile_next(struct keyfile *keyfile, struct key_batch **out)
{
    *out = NULL;
    struct slot *slot;
    enum status status;
    while ((status = take_slot(keyfile, &slot)) == STATUS_OK && slot &&
           block_has_failed_whole(&slot->block))
        recycle(keyfile, slot);
    if (!slot)
        return status;
    STAILQ_INSERT_TAIL(&keyfile->given_slots, slot, link);
    struct bytes header = buffer_bytes(&slot->block.header);
    if (keyfile->options.wants_lines && header.size > 0 &&
        !bytes_equal(header, buffer_bytes(&keyfile->header))) {
        slot->block.batch.header = header;
        keyfile->header.size = 0;
        buffer_append(&keyfile->header, header.data, header.size);
    }
    if (keyfile->header.failed)
        return fail_no_memory();
    *out = &slot->block.batch;
    return STATUS_OK;
}

void keyfile_release(struct keyfile *keyfile)
{
    struct slot *slot = STAILQ_FIRST(&keyfile->given_slots);
    STAILQ_REMOVE_HEAD(&keyfile->given_slots, link);
    recycle(keyfile, slot);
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
