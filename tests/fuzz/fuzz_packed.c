/* fuzz_packed.c: the parts of the input are a key format and width, key offsets, group offsets and
 * key bytes. Each packed form that accepts them must give every key's plain XXH3 digest. */
#include <stdlib.h>
#include <xxhash.h>

#include "engine/lookup/groups.h"
#include "support.h"

enum { FORMAT, OFFSETS, GROUPS, DATA };

static uint64_t expected_digest(const struct keys *keys, size_t i)
{
    if (keys->form == KEYS_DIGESTS)
        return load_u64(keys->data + 8 * i);
    if (keys->form == KEYS_WIDTH)
        return XXH3_64bits(keys->data + keys->width_bytes * i, keys->width_bytes);
    uint32_t start = load_u32(keys->offsets + 4 * i), end = load_u32(keys->offsets + 4 * i + 4);
    return XXH3_64bits(keys->data + start, end - start);
}

static void check_keys(const struct keys *keys, struct key_format format, struct bytes offsets)
{
    if (keys_check(keys, &format) != STATUS_OK)
        return;
    uint64_t *digests = malloc(keys->n_keys * sizeof *digests + 1);
    assert(digests);
    size_t half = keys->n_keys / 2;
    keys_digest(keys, format, 0, half, digests);
    keys_digest(keys, format, half, keys->n_keys - half, digests + half);
    for (size_t i = 0; i < keys->n_keys; i++)
        assert(keys->form == KEYS_TEXT || digests[i] == expected_digest(keys, i));
    free(digests);

    struct groups groups;
    if (groups_from_offsets(offsets, keys->n_keys, &groups) != STATUS_OK)
        return;
    uint64_t n_grouped = 0;
    for (size_t i = 0; i < groups.n_groups; i++)
        n_grouped += load_u32(groups.offsets + 4 * i + 4) - load_u32(groups.offsets + 4 * i);
    assert(n_grouped == keys->n_keys);
}

static void check_forms(const struct bytes parts[N_PARTS])
{
    struct {
        uint64_t width_bytes;
        uint8_t type, hex_bytes;
    } head = {0};
    memcpy(&head, parts[FORMAT].data, min_u64(sizeof head, parts[FORMAT].size));
    struct key_format format = {head.type % 3, head.type % 3 == KEY_HEX ? head.hex_bytes : 0, 0};

    struct keys keys = {.form = KEYS_TEXT, .n_keys = N_PARTS - OFFSETS, .items = parts + OFFSETS};
    check_keys(&keys, format, parts[GROUPS]);
    if (keys_from_width(head.width_bytes, parts[DATA], &keys) == STATUS_OK)
        check_keys(&keys, format, parts[GROUPS]);
    if (keys_from_offsets(parts[OFFSETS], parts[DATA], &keys) == STATUS_OK)
        check_keys(&keys, format, parts[GROUPS]);
    if (keys_from_digests(parts[DATA], &keys) == STATUS_OK)
        check_keys(&keys, format, parts[GROUPS]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_with_parts((struct bytes){(const char *)data, size}, check_forms);
    return 0;
}
