/* screen.c: the readers' threads judge the reads. This one walks the mates' batches side by side,
 * though they end at different reads, and prints. */
#include "cli/screen/screen.h"

#include <fcntl.h>
#include <inttypes.h>
#include <omp.h>
#include <unistd.h>

#include "base/bitmap.h"
#include "cli/key_options.h"
#include "cli/line_output.h"
#include "cli/screen/judge.h"

#define MAX_FALSE_READS 1e-6

/* An aligner reads two pipes by turns, and would wait for good on one while the other is full. */
enum { PIPED_STEP_READS = 32 };

#define CARD_BYTES_PER_CORE (128 * MiB) /* the CPU is done with less before a card has started */

struct side {
    struct keyfile *keyfile;
    struct key_batch *batch; /* NULL at the end */
    size_t next;             /* of its reads */
    struct output output;
};

struct screen {
    const struct screen_settings *settings;
    struct judge judge;
    struct side sides[2];
    size_t n_sides, max_step_reads;
    uint64_t n_reads, n_selected;
};

static enum status refill(struct screen *screen, struct side *side)
{
    while (!side->batch || side->next == side->batch->n_records) {
        if (side->batch)
            keyfile_release(side->keyfile);
        side->next = 0;
        enum status status = keyfile_next(side->keyfile, &side->batch);
        if (side->batch && !screen->settings->counts)
            status = line_output_header(side->batch);
        if (!side->batch || status != STATUS_OK)
            return status;
    }
    return screen->judge.failure.status;
}

static bool is_present(const struct screen *screen, size_t read)
{
    const struct screen_settings *settings = screen->settings;
    uint64_t n_hits = 0, n_keys = 0;
    bool is_proven = false;
    for (const struct side *side = screen->sides; side < screen->sides + screen->n_sides; side++) {
        size_t i = side->next + read;
        n_hits += side->batch->counts[2 * i];
        n_keys += side->batch->counts[2 * i + 1];
        is_proven |= settings->rules_out_chance && bitmap_get(side->batch->record_answers, i);
    }
    /* The filter's promise comes first: what is stored whole is never absent, however short. */
    is_proven |= (n_keys > 0) & (n_hits == n_keys);
    return (settings->rules_out_chance ? is_proven : n_hits >= settings->min_hits) &
           query_has_share(n_hits, n_keys, settings->min_share);
}

static enum status fail_out_of_step(const struct screen *screen, const struct side *other,
                                    const char *why)
{
    return fail_with(STATUS_INVALID, "the mates are out of step: record %" PRIu64 " of %s %s",
                     screen->n_reads + 1, other->batch->file_name, why);
}

/* Takes the reads that every side has at hand. */
static enum status step(struct screen *screen)
{
    struct side *first = screen->sides, *last = first + screen->n_sides - 1;
    size_t n_reads = screen->max_step_reads, n_taken = 0;
    for (struct side *side = first; side <= last; side++)
        n_reads = min_u64(n_reads, side->batch->n_records - side->next);
    for (; n_taken < n_reads; n_taken++) {
        if (first != last &&
            first->batch->names[first->next + n_taken] != last->batch->names[last->next + n_taken])
            break;
        bool is_selected = is_present(screen, n_taken) != screen->settings->inverts;
        screen->n_selected += is_selected;
        for (struct side *side = first; side <= last; side++)
            bitmap_put(side->batch->record_answers, side->next + n_taken, is_selected);
    }
    screen->n_reads += n_taken;
    enum status status = STATUS_OK;
    for (struct side *side = first; side <= last; side->next += n_taken, side++)
        if (status == STATUS_OK && !screen->settings->counts)
            status = line_output_records(side->output, side->batch, side->next, n_taken);
    return status == STATUS_OK && n_taken < n_reads
               ? fail_out_of_step(screen, last, "has another name than its mate")
               : status;
}

static enum status walk(struct screen *screen)
{
    struct side *first = screen->sides, *last = first + screen->n_sides - 1;
    for (;;) {
        enum status status = refill(screen, first);
        if (status == STATUS_OK && last != first)
            status = refill(screen, last);
        if (status != STATUS_OK || (!first->batch && !last->batch))
            return status;
        if (!first->batch || !last->batch)
            return fail_out_of_step(screen, first->batch ? first : last, "has no mate");
        if ((status = step(screen)) != STATUS_OK)
            return status;
    }
}

/* After the readers have refused an output that is an input. */
static enum status open_mate_output(struct screen *screen, const char *filter_path)
{
    const char *path = screen->settings->mate_output;
    struct stat file, other;
    bool exists = stat(path, &file) == 0;
    if (exists &&
        ((fstat(STDOUT_FILENO, &other) == 0 && !S_ISCHR(file.st_mode) &&
          file.st_dev == other.st_dev && file.st_ino == other.st_ino) ||
         (filter_path && stat(filter_path, &other) == 0 && keyfile_is_same_file(&file, &other))))
        return fail_with(STATUS_INVALID, "--mate-output needs a file of its own, not %s", path);
    if (exists && S_ISFIFO(file.st_mode))
        screen->max_step_reads = PIPED_STEP_READS;
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, MODE_BY_UMASK);
    screen->sides[1].output = (struct output){fd, path};
    return fd < 0 ? fail_errno("cannot create %s", path) : STATUS_OK;
}

static enum status load(struct reference *reference, enum engine_choice choice,
                        uint64_t input_bytes)
{
    /* A pipe is taken to be as large as the filter, beside whose loading the start then counts. */
    struct stat file;
    if (input_bytes == 0 && stat(reference->name, &file) == 0)
        input_bytes = (uint64_t)file.st_size;
    if (choice == ENGINE_AUTO &&
        input_bytes / CARD_BYTES_PER_CORE < (uint64_t)omp_get_max_threads())
        choice = ENGINE_CPU;
    return reference_load(reference, (struct engine_options){.choice = choice, .is_quiet = true});
}

static enum status open_all(struct screen *screen, struct reference *reference,
                            struct keyfile_options input)
{
    const struct screen_settings *settings = screen->settings;
    input.wants_bases = true;
    input.wants_names = settings->mate != NULL;
    input.output_path = settings->mate_output;
    input.answer = judge_batch;
    input.context = &screen->judge;
    uint64_t input_bytes = 0;
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < screen->n_sides; i++) {
        status = key_files_open_for(reference->facts.format, input, &screen->sides[i].keyfile);
        if (status == STATUS_OK)
            input_bytes += keyfile_totals(screen->sides[i].keyfile)->input_bytes;
        input.paths = &settings->mate;
        input.n_paths = 1;
    }
    if (status == STATUS_OK && !reference->target)
        status = load(reference, settings->engine, input_bytes);
    if (status == STATUS_OK && settings->mate_output)
        status = open_mate_output(screen, reference->target ? NULL : reference->name);
    return status;
}

static void report(const struct screen *screen)
{
    const struct screen_settings *settings = screen->settings;
    for (size_t i = 0; i < screen->n_sides; i++)
        key_files_warn_short(keyfile_totals(screen->sides[i].keyfile),
                             settings->mate ? "their mates decide"
                             : settings->rules_out_chance || settings->min_hits > 0
                                 ? "they count as absent"
                                 : "they count as present");
}

enum status screen_reads(const struct screen_settings *settings, struct reference *reference,
                         struct keyfile_options input, uint64_t *n_selected)
{
    struct screen screen = {settings, .n_sides = settings->mate ? 2 : 1, .max_step_reads = SIZE_MAX,
                            .sides = {{.output = OUTPUT_STANDARD}, {.output.fd = -1}}};
    struct judge *judge = &screen.judge;
    judge_init(judge, reference,
               settings->rules_out_chance ? MAX_FALSE_READS / (double)screen.n_sides : 0);
    pthread_mutex_lock(&judge->mutex); /* so that a bad path is reported before a long load */
    failure_note(&judge->failure, open_all(&screen, reference, input));
    pthread_mutex_unlock(&judge->mutex);
    enum status status = judge->failure.status == STATUS_OK ? walk(&screen) : STATUS_OK;
    if (screen.sides[1].output.fd >= 0 && close(screen.sides[1].output.fd) < 0 &&
        status == STATUS_OK)
        status = fail_errno("cannot write to %s", settings->mate_output);
    if (status == STATUS_OK && judge->failure.status == STATUS_OK)
        report(&screen);
    for (size_t i = 0; i < screen.n_sides; i++)
        keyfile_close(screen.sides[i].keyfile);
    judge_free(judge);
    reference_close(reference);
    *n_selected = screen.n_selected;
    return judge->failure.status != STATUS_OK ? failure_report(&judge->failure) : status;
}
