/* support.c: inputs in parts, and the checks on a filter that was loaded from one. */
#include "support.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bitmap.h"
#include "base/random.h"
#include "filter/effects.h"
#include "filter/foreign/imported.h"
#include "store/checksum.h"
#include "store/image_writer.h"

uint64_t checksum(const void *data, size_t size, uint64_t seed)
{
    (void)data, (void)size, (void)seed;
    return 0;
}

struct bytes fuzz_take_part(struct bytes *input)
{
    uint16_t size = 0;
    size_t header_bytes = min_u64(sizeof size, input->size);
    memcpy(&size, input->data, header_bytes);
    struct bytes part = {input->data + header_bytes, min_u64(size, input->size - header_bytes)};
    *input = bytes_after(*input, header_bytes + part.size);
    return part;
}

void fuzz_with_parts(struct bytes input, void (*check)(const struct bytes parts[N_PARTS]))
{
    struct bytes parts[N_PARTS];
    char *copies[N_PARTS];
    for (size_t i = 0; i < N_PARTS; i++) {
        parts[i] = fuzz_take_part(&input);
        copies[i] = malloc(1 + parts[i].size);
        assert(copies[i]);
        parts[i].data = memcpy(copies[i] + 1, parts[i].data, parts[i].size);
    }
    check(parts);
    for (size_t i = 0; i < N_PARTS; i++)
        free(copies[i]);
}

void fuzz_put_part(struct buffer *input, struct bytes part)
{
    uint16_t size = (uint16_t)part.size;
    assert(size == part.size);
    buffer_append(input, &size, sizeof size);
    buffer_append(input, part.data, size);
}

static struct budget budget = {.name = "the fuzzer's memory", .limit_bytes = MiB};

struct filter_memory fuzz_memory(void)
{
    return (struct filter_memory){.budget = &budget};
}

void fuzz_check_memory(void)
{
    assert(budget.used_bytes == 0);
}

enum { N_KEYS = 64 };

static void check_present(const struct filter *filter, const uint64_t *digests, size_t n_keys)
{
    uint8_t present[N_KEYS / 8];
    filter_query(filter, digests, n_keys, present);
    assert(bitmap_count(present, 0, n_keys) == n_keys);
}

static void check_keys_present(const struct filter *filter, const struct keys *keys, size_t n_keys)
{
    uint8_t present[N_KEYS / 8];
    imported_query(filter, keys, 0, n_keys, present);
    assert(bitmap_count(present, 0, n_keys) == n_keys);
}

/* Deleting the second half of the keys must leave the first, and so must replaying it all. */
static void use_imported(struct filter *filter, const uint64_t words[N_KEYS])
{
    struct keys keys = {KEYS_WIDTH, N_KEYS, .data = (const char *)words, .width_bytes = 7};
    struct buffer image = {0}, effects = {0};
    enum status status = image_writer_append(&(struct image_writer){.filter = filter}, &image);
    assert(status == STATUS_OK);
    uint8_t answers[N_KEYS / 8];
    size_t n_added, n_deleted;
    imported_add(filter, &keys, 0, N_KEYS, ADD_ALWAYS, answers, &n_added, &effects);
    check_keys_present(filter, &keys, n_added);
    imported_delete(filter, &keys, n_added / 2, n_added - n_added / 2, answers, &n_deleted,
                    &effects);
    check_keys_present(filter, &keys, n_added / 2);

    struct filter *copy = NULL;
    if (piece_load_image(buffer_bytes(&image), (struct filter_memory){0}, &copy) == STATUS_OK &&
        effects_replay(copy, buffer_bytes(&effects)) == STATUS_OK)
        check_keys_present(copy, &keys, n_added / 2);
    filter_free(copy);
    buffer_free(&image);
    buffer_free(&effects);
}

void fuzz_use_filter(struct filter *filter)
{
    uint64_t digests[N_KEYS], seed = 0;
    uint8_t answers[N_KEYS / 8];
    for (size_t i = 0; i < N_KEYS; i++)
        digests[i] = random_next(&seed);
    if (filter_n_frozen_layers(filter) > 0)
        use_imported(filter, digests);
    size_t n_added = 0, n_deleted;
    if (filter_advance(filter, INT64_C(1800000000000), NULL) == STATUS_OK)
        filter_add(filter, digests, N_KEYS, ADD_ALWAYS, answers, &n_added, NULL);
    check_present(filter, digests, n_added);

    struct buffer image = {0};
    struct filter *copy = NULL;
    enum status status = image_writer_append(&(struct image_writer){.filter = filter}, &image);
    assert(status == STATUS_OK);
    if (piece_load_image(buffer_bytes(&image), (struct filter_memory){0}, &copy) == STATUS_OK)
        check_present(copy, digests, n_added);
    filter_free(copy);
    buffer_free(&image);

    if (filter_spec(filter)->kind == FILTER_CUCKOO)
        filter_delete(filter, digests, n_added, answers, &n_deleted, NULL);
    struct filter_stats stats;
    filter_stats(filter, &stats);
}

void fuzz_write_file(const char *path, struct bytes content)
{
    unlink(path);
    if (content.size == 0)
        return;
    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    ssize_t written = write(fd, content.data, content.size);
    assert(written == (ssize_t)content.size);
    close(fd);
}
