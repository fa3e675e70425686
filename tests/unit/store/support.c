/* support.c: scratch files and sample filters. */
#include "support.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "filter/image.h"
#include "store/checksum.h"

const struct filter_memory any_memory = {0};

static char scratch[PATH_MAX];

int enter_scratch(void **state)
{
    (void)state;
    const char *parent = getenv("TMPDIR");
    snprintf(scratch, sizeof scratch, "%s/filterd-test-XXXXXX", parent ? parent : "/tmp");
    return mkdtemp(scratch) ? chdir(scratch) : -1;
}

static int remove_one(const char *path, const struct stat *about, int type, struct FTW *walk)
{
    (void)about, (void)type, (void)walk;
    return remove(path);
}

int leave_scratch(void **state)
{
    (void)state;
    return chdir("/") < 0 ? -1 : nftw(scratch, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

struct buffer read_file(const char *path)
{
    struct disk_file file;
    struct buffer content = {0};
    assert_ok(disk_open(&file, path, O_RDONLY));
    assert_ok(disk_read(&file, 0, buffer_extend(&content, file.size_bytes), file.size_bytes));
    disk_close(&file);
    return content;
}

void write_file(const char *path, struct bytes content)
{
    unlink(path); /* truncating instead would make ext4 flush it */
    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    assert_int_equal(write(fd, content.data, content.size), content.size);
    close(fd);
}

void flip_bit(const char *path, uint64_t offset)
{
    struct disk_file file;
    uint8_t byte = 0;
    assert_ok(disk_open(&file, path, O_RDWR));
    assert_ok(disk_read(&file, offset, &byte, 1));
    byte ^= 1U << mix64(offset) % 8;
    assert_ok(disk_write(&file, offset, &byte, 1));
    disk_close(&file);
}

uint64_t file_size(const char *path)
{
    struct stat about;
    assert_int_equal(stat(path, &about), 0);
    return (uint64_t)about.st_size;
}

size_t count_files(const char *pattern)
{
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    size_t n_files = found.gl_pathc;
    globfree(&found);
    return n_files;
}

struct filter *new_filter(enum filter_kind kind, uint64_t capacity)
{
    struct filter_spec spec = {
        .kind = kind, .capacity = capacity, .error_rate = 1e-3, .expansion = 2};
    struct filter *filter = NULL;
    assert_ok(filter_new(&spec, any_memory, &filter));
    return filter;
}

void churn(struct filter *filter, uint64_t *seed, size_t n_keys, struct buffer *effects)
{
    enum { STEP_KEYS = 256 };
    uint64_t digests[STEP_KEYS];
    uint8_t answers[STEP_KEYS / 8];
    for (size_t done = 0, n_applied; done < n_keys; done += STEP_KEYS) {
        size_t n = min_u64(STEP_KEYS, n_keys - done);
        for (size_t i = 0; i < n; i++)
            digests[i] = i % 4 == 3 ? digests[random_below(seed, i)] : random_next(seed);
        assert_ok(filter_add(filter, digests, n, ADD_ALWAYS, answers, &n_applied, effects));
        if (filter_spec(filter)->kind == FILTER_CUCKOO)
            assert_ok(filter_delete(filter, digests, n / 8, answers, &n_applied, effects));
    }
}

struct filter *sample_filter(enum filter_kind kind, uint64_t capacity, size_t n_keys)
{
    struct filter *filter = new_filter(kind, capacity);
    uint64_t seed = n_keys;
    churn(filter, &seed, n_keys, NULL);
    return filter;
}

uint64_t fingerprint(const struct filter *filter)
{
    struct buffer bytes = {0};
    image_describe(filter, &bytes);
    uint64_t sum = checksum(bytes.data, bytes.size, 0);
    for (size_t i = 0; i < filter_n_layers(filter); i++) {
        const struct layer *layer = filter_layer(filter, i);
        sum += checksum(layer->table, layer->size_bytes, i);
        bytes.size = 0;
        for (uint64_t cursor = 0; image_next_copies(filter, layer->serial, &cursor, &bytes);)
            continue;
        for (size_t at = 0; at < bytes.size; at += COPY_COUNT_BYTES) /* in any order */
            sum += checksum(bytes.data + at, COPY_COUNT_BYTES, i);
    }
    assert_false(bytes.failed);
    buffer_free(&bytes);
    return sum;
}
