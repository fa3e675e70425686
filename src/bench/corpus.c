/* corpus.c: the corpus is prose with a known number of copies, all of which must be removed. */
#include "bench/corpus.h"

#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "cli/dedup/packing.h"
#include "store/disk.h"
#include "store/file.h"

enum { N_FILES = 16, PARAGRAPHS_A_LINE = 8, LINES_A_PART = 256, USUAL_LINE_BYTES = 4750 };

struct corpus {
    const struct bench_setup *setup;
    const struct cell *cell;
    struct fill_plan plan;
    struct scratch_path dir, files[N_FILES];
    uint64_t n_lines;   /* of each file */
    uint64_t n_popular; /* paragraphs that the copies are of; with --read-only, members */
    _Atomic uint64_t text_bytes, n_copies;
    atomic_bool is_seen[N_POPULAR_GROUPS];
};

static uint64_t choose_paragraph(struct corpus *corpus, uint64_t number)
{
    uint64_t bits = mix64(number), popular = bits % corpus->n_popular;
    if ((double)(bits >> 32) >= corpus->cell->present_share * 0x1p32)
        return SYNTHETIC_FIRST_ADDED + number;
    corpus->n_copies +=
        atomic_exchange(&corpus->is_seen[popular], true) || !cell_adds(corpus->cell);
    return popular;
}

static void append_line(struct corpus *corpus, uint64_t line, struct buffer *out)
{
    size_t text_bytes = 0;
    buffer_printf(out, "{\"id\":%" PRIu64 ",\"text\":\"", line);
    for (size_t i = 0; i < PARAGRAPHS_A_LINE; i++) {
        char text[PROSE_MAX_BYTES];
        size_t size = prose_write(choose_paragraph(corpus, line * PARAGRAPHS_A_LINE + i), text);
        buffer_append(out, "\\n", i > 0 ? 2 : 0);
        buffer_append(out, text, size);
        text_bytes += (i > 0) + size;
    }
    buffer_append(out, "\"}\n", 3);
    corpus->text_bytes += text_bytes;
}

/* It is synced, so that the disk is idle when the run starts. */
static enum status write_file(struct corpus *corpus, size_t index)
{
    enum cell_corpus form = corpus->cell->corpus;
    struct buffer lines = {0}, packed = {0}, *part = form == CORPUS_PLAIN ? &lines : &packed;
    struct packer packer = {0};
    struct draft draft;
    enum status status = draft_open(&draft, corpus->files[index].text, MODE_PRIVATE);
    if (status != STATUS_OK)
        return status;
    for (uint64_t at = 0; at < corpus->n_lines && status == STATUS_OK;) {
        lines.size = 0;
        for (uint64_t end = min_u64(at + LINES_A_PART, corpus->n_lines); at < end; at++)
            append_line(corpus, index * corpus->n_lines + at, &lines);
        status = lines.failed                  ? STATUS_NO_MEMORY
                 : *corpus->setup->interrupted ? fail_with(STATUS_BUSY, "interrupted")
                                               : STATUS_OK;
        if (status == STATUS_OK && part == &packed)
            status = packer_pack(&packer, form == CORPUS_ZSTD ? "zstd" : "gzip",
                                 buffer_bytes(&lines), &packed);
        if (status == STATUS_OK)
            status = draft_append(&draft, part->data, part->size);
    }
    status = status == STATUS_OK ? draft_publish(&draft) : status;
    draft_close(&draft);
    packer_free(&packer);
    buffer_free(&lines);
    buffer_free(&packed);
    return status;
}

static enum status write_files(struct corpus *corpus)
{
    struct failure failure = {0};
#pragma omp parallel for
    for (size_t i = 0; i < N_FILES; i++) {
        corpus->files[i] = scratch_file(&corpus->dir, (char[]){(char)('a' + i), '\0'});
        failure_note(&failure, write_file(corpus, i));
    }
    return failure_report(&failure);
}

static enum status save_filter(const struct corpus *corpus, const char *path)
{
    struct filter *filter = NULL;
    enum status status =
        fill_in_memory(&corpus->plan, corpus->setup, (struct filter_memory){0}, &filter);
    status = status == STATUS_OK ? filter_file_save(filter, path) : status;
    filter_free(filter);
    return status;
}

static enum status time_program(const struct corpus *corpus, const char *const *args,
                                const char *log, struct trial *trial)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    uint64_t start_ns = clock_monotonic_ns();
    pid_t pid = 0;
    int error = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT,
                                                 MODE_PRIVATE);
    if (!error)
        error = posix_spawn(&pid, corpus->setup->daemon_program, &actions, NULL,
                            (char *const *)args, environ);
    posix_spawn_file_actions_destroy(&actions);
    struct rusage usage;
    int ending;
    if (error || wait4(pid, &ending, 0, &usage) < 0)
        return fail_with(STATUS_SERVER, "dedup cannot be run");
    trial->seconds = (double)(clock_monotonic_ns() - start_ns) / 1e9;
    trial->server_cores = ((double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                           (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6) /
                          trial->seconds;
    return STATUS_OK;
}

/* Only a run that succeeds reports what it removed. */
static enum status check_log(const struct corpus *corpus, const char *log, uint64_t n_paragraphs)
{
    char expected[96], line[STATUS_MESSAGE_BYTES] = "";
    snprintf(expected, sizeof expected, "removed %" PRIu64 " of %" PRIu64 " paragraphs",
             (uint64_t)corpus->n_copies, n_paragraphs);
    FILE *file = fopen(log, "re");
    if (!file)
        return fail_errno("open %s", log);
    while (!strstr(line, expected) && fgets(line, sizeof line, file))
        line[strcspn(line, "\n")] = '\0';
    fclose(file);
    return strstr(line, expected)
               ? STATUS_OK
               : fail_with(STATUS_DAMAGED, "dedup should have %s, but said: %s", expected, line);
}

static enum status run_dedup(struct corpus *corpus, struct trial *trial)
{
    static const char *const engines[] = {"--engine=auto", "--engine=cpu", "--engine=gpu"};
    const struct cell *cell = corpus->cell;
    struct scratch_path output = scratch_file(&corpus->dir, "output");
    struct scratch_path filter = scratch_file(&corpus->dir, "filter");
    struct scratch_path log = scratch_file(&corpus->dir, "log");
    char capacity[40], rate[40];
    snprintf(capacity, sizeof capacity, "--capacity=%" PRIu64, corpus->plan.capacity);
    snprintf(rate, sizeof rate, "--error=%.17g", cell->error_rate);
    const char *args[N_FILES + 9] = {"filterd", "dedup", "-o", output.text};
    for (size_t i = 0; i < N_FILES; i++)
        args[4 + i] = corpus->files[i].text;
    const char *adding[4] = {capacity, rate};
    const char *screening[4] = {"--read-only", "--filter", filter.text, engines[cell->engine]};
    memcpy(args + 4 + N_FILES, cell_adds(cell) ? adding : screening, sizeof adding);

    uint64_t n_paragraphs = N_FILES * corpus->n_lines * PARAGRAPHS_A_LINE;
    enum status status = cell_adds(cell) ? STATUS_OK : save_filter(corpus, filter.text);
    if (status == STATUS_OK)
        status = time_program(corpus, args, log.text, trial);
    trial->keys_per_s = (double)(n_paragraphs * PROSE_KEYS) / trial->seconds;
    trial->text_bytes_per_s = (double)corpus->text_bytes / trial->seconds;
    return status == STATUS_OK ? check_log(corpus, log.text, n_paragraphs) : status;
}

enum status corpus_run(const struct bench_setup *setup, const struct cell *cell,
                       struct trial *trial)
{
    struct corpus corpus = {setup, cell, .n_popular = N_POPULAR_GROUPS};
    enum status status = fill_plan(setup, cell, 0, &corpus.plan);
    if (status != STATUS_OK)
        return status;
    double size_bytes = cell->scale * (double)corpus.plan.plain_bytes;
    corpus.n_lines = 1 + (uint64_t)size_bytes / N_FILES / USUAL_LINE_BYTES;
    uint64_t n_members = synthetic_members(SHAPE_PROSE, corpus.plan.n_members).n_keys / PROSE_KEYS;
    if (!cell_adds(cell) && (corpus.n_popular = min_u64(n_members, N_POPULAR_GROUPS)) == 0)
        return fail_with(STATUS_UNSUPPORTED, "the filter is too small to hold a paragraph");

    status = scratch_make(&corpus.dir, setup->dir);
    if (status == STATUS_OK)
        status = write_files(&corpus);
    if (status == STATUS_OK)
        status = run_dedup(&corpus, trial);
    scratch_remove(&corpus.dir);
    return status;
}
