/* ceilings.c: each takes about half as long as a cell. */
#include "bench/ceilings.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"
#include "bench/fill.h"
#include "bench/scratch.h"
#include "gpu/measure.h"
#include "store/disk.h"

enum { INSERT_KEYS = 4096 };

#define SYNCED_BYTES (16 * MiB)

enum status ceilings_measure_card(const struct bench_setup *setup, uint64_t filter_bytes,
                                  struct card_ceilings *out)
{
    struct gpu *gpu;
    *out = (struct card_ceilings){0};
    if (gpu_open(&(struct gpu_options){.device = setup->device}, &gpu) != STATUS_OK) {
        snprintf(out->description, sizeof out->description, "%s", status_message());
        return STATUS_OK;
    }
    struct gpu_stats stats;
    gpu_stats(gpu, &stats);
    out->is_usable = true;
    snprintf(out->description, sizeof out->description, "%s", stats.device_name);
    enum status status = STATUS_OK;
    if (!setup->no_ceilings && (status = gpu_measure_pcie(gpu, &out->pcie_keys_per_s)) == STATUS_OK)
        status = gpu_measure_random_reads(gpu, min_u64(filter_bytes, stats.card_limit_bytes / 2),
                                          &out->random_reads_per_s);
    gpu_close(gpu);
    return status;
}

static enum status add_random(struct filter *filter, size_t n_keys, uint64_t *seed,
                              struct buffer *effects)
{
    uint64_t digests[INSERT_KEYS];
    uint8_t was_new[INSERT_KEYS / 8];
    for (size_t i = 0; i < n_keys; i++)
        digests[i] = random_next(seed);
    return filter_add(filter, digests, n_keys, ADD_ALWAYS, was_new, &(size_t){0}, effects);
}

enum status ceilings_measure_inserts(const struct bench_setup *setup, const struct cell *cell,
                                     double *keys_per_s, double *log_bytes_per_key)
{
    struct budget memory = {.name = "--max-memory", .limit_bytes = setup->max_memory_bytes};
    struct fill_plan plan;
    struct filter *filter;
    enum status status = fill_plan(setup, cell, 0, &plan);
    if (status == STATUS_OK)
        status = fill_in_memory(&plan, setup, (struct filter_memory){.budget = &memory}, &filter);
    if (status != STATUS_OK)
        return status;

    uint64_t seed = 1, n_rounds = 0, elapsed_ns = 0;
    size_t round_keys = min_u64(plan.capacity / 4, INSERT_KEYS);
    struct buffer effects = {0};
    status = add_random(filter, round_keys, &seed, &effects);
    *log_bytes_per_key = (double)effects.size / (double)round_keys;
    buffer_free(&effects);

    uint64_t start_ns = clock_monotonic_ns();
    while (status == STATUS_OK && elapsed_ns <= setup_duration_ns(setup) / 2 &&
           n_rounds * round_keys < plan.capacity / 4) {
        status = add_random(filter, round_keys, &seed, NULL);
        n_rounds++;
        elapsed_ns = clock_monotonic_ns() - start_ns;
    }
    *keys_per_s = (double)(n_rounds * round_keys) * 1e9 / (double)max_u64(elapsed_ns, 1);
    filter_free(filter);
    return status;
}

static enum status time_syncs(int fd, struct buffer data, uint64_t duration_ns, double *bytes_per_s)
{
    uint64_t start_ns = clock_monotonic_ns(), elapsed_ns, written_bytes = 0;
    do {
        ssize_t size = write(fd, data.data, data.size);
        if (size < 0 || fdatasync(fd) < 0)
            return fail_errno("write a temporary file");
        written_bytes += (uint64_t)size;
        elapsed_ns = clock_monotonic_ns() - start_ns;
    } while (elapsed_ns < duration_ns);
    *bytes_per_s = (double)written_bytes * 1e9 / (double)elapsed_ns;
    return STATUS_OK;
}

enum status ceilings_measure_disk(const struct bench_setup *setup, double *bytes_per_s)
{
    struct buffer data = {0};
    if (!buffer_extend(&data, SYNCED_BYTES))
        return STATUS_NO_MEMORY;
    uint64_t seed = 1; /* random bytes, since a disk may compress */
    for (size_t at = 0; at < data.size; at += sizeof seed)
        store_u64(data.data + at, random_next(&seed));

    struct scratch_path dir = {0};
    enum status status = scratch_make(&dir, setup->dir);
    if (status == STATUS_OK) {
        int fd = open(scratch_file(&dir, "synced").text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        status = fd < 0 ? fail_errno("create a temporary file")
                        : time_syncs(fd, data, setup_duration_ns(setup) / 2, bytes_per_s);
        if (fd >= 0)
            close(fd);
    }
    scratch_remove(&dir);
    buffer_free(&data);
    return status;
}

enum status ceilings_measure_read(const char *path, uint64_t *size_bytes, double *bytes_per_s)
{
    enum { N_READERS = 16, READ_BYTES = 2 * MiB };
    struct disk_file file;
    void *room = NULL;
    enum status status = disk_open(&file, path, O_RDONLY | O_DIRECT);
    if (status == STATUS_OK)
        status = host_table_allocator.alloc(NULL, (size_t)N_READERS * READ_BYTES, &room);
    if (status == STATUS_OK) {
        posix_fadvise(file.fd, 0, 0, POSIX_FADV_DONTNEED);
        int64_t n_read = 0;
        uint64_t start_ns = clock_monotonic_ns();
#pragma omp parallel for num_threads(N_READERS) reduction(+ : n_read)
        for (size_t i = 0; i < N_READERS; i++)
            for (size_t at = i * READ_BYTES; at < file.size_bytes;
                 at += (size_t)N_READERS * READ_BYTES)
                n_read += pread(file.fd, (char *)room + i * READ_BYTES, READ_BYTES, (off_t)at);
        *size_bytes = file.size_bytes;
        *bytes_per_s = (double)n_read * 1e9 / (double)(clock_monotonic_ns() - start_ns);
        host_table_allocator.free(NULL, room, (size_t)N_READERS * READ_BYTES);
    }
    disk_close(&file);
    return status;
}
