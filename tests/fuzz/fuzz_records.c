/* fuzz_records.c: the parts of the input are a script, offsets, text and receipts. The script's
 * first byte picks words:N or kmers:K, and each other an argument of FD.MADD. What parses as
 * RECORDS is added and looked up, and the counts must be those of the plain cut. */
#include <stdlib.h>

#include "base/bitmap.h"
#include "engine/entry.h"
#include "engine/write/records.h"
#include "filter/keys/kmers.h"
#include "server/command.h"
#include "support.h"

enum { SCRIPT, OFFSETS, TEXT, RECEIPTS, MAX_ARGS = 13 };

static const char *const words[] = {"RECORDS", "MAXSEEN", "0.5",     "RECEIPTS", "KEYS",
                                    "words:3", "GROUPS",  "DIGESTS", "OFFSETS"};

static void check_counts(struct access *access, struct entry *entry, const struct record_add *add,
                         uint64_t *digests)
{
    const uint32_t *before = add->counts;
    uint32_t *after = malloc(add->records->n_keys * GROUP_PAIR_BYTES + 1);
    assert(after && engine_query_records(access, entry, add->records, NULL, after) == STATUS_OK);
    for (size_t i = 0; i < add->records->n_keys; i++) {
        size_t n_keys =
            record_digests(entry_key_format(entry), keys_item(add->records, i), digests);
        assert(before[2 * i + 1] == n_keys && after[2 * i + 1] == n_keys);
        assert(before[2 * i] <= after[2 * i] && after[2 * i] <= n_keys);
        assert(bitmap_get(add->added, i) ? after[2 * i] == n_keys : before[2 * i] > 0);
    }
    free(after);
}

static void add_and_check(const struct packed_request *request, struct key_format format,
                          size_t max_keys)
{
    static struct engine *engine;
    if (!engine)
        assert(engine_open(&(struct engine_options){.choice = ENGINE_CPU}, &engine) == STATUS_OK);
    struct access access = {.engine = engine};
    struct filter_spec spec = {.kind = FILTER_BLOOM,
                               .key_format = format,
                               .capacity = 100,
                               .error_rate = 0.01,
                               .expansion = 2};
    struct entry *entry;
    assert(engine_create(&access, bytes_of("f"), &spec, &entry) == STATUS_OK);

    size_t n_records = request->keys.n_keys;
    uint64_t *digests = malloc(max_keys * sizeof *digests + 1);
    struct record_add add = {&request->keys, request->max_seen_share, request->receipts,
                             .added = malloc(bitmap_bytes(n_records) + 1),
                             .counts = malloc(n_records * GROUP_PAIR_BYTES + 1)};
    assert(digests && add.added && add.counts);
    enum status status = engine_add_records(&access, entry, &add);
    assert(status == STATUS_OK ? add.n_applied == n_records : status == STATUS_WRONG_KEYS);
    if (status == STATUS_OK)
        check_counts(&access, entry, &add, digests);
    free(digests);
    free(add.added);
    free(add.counts);
    entry_release(entry);
    assert(engine_drop(&access, bytes_of("f")) == STATUS_OK);
}

static void run_script(const struct bytes parts[N_PARTS])
{
    struct bytes args[MAX_ARGS] = {bytes_of("FD.MADD"), bytes_of("f")};
    const uint8_t *script = (const uint8_t *)parts[SCRIPT].data;
    size_t n_args = 2;
    for (; n_args < MAX_ARGS && n_args <= parts[SCRIPT].size; n_args++) {
        size_t choice = script[n_args - 1] % (N_PARTS + COUNT_OF(words));
        args[n_args] = choice < N_PARTS ? parts[choice] : bytes_of(words[choice - N_PARTS]);
    }
    struct packed_request request;
    if (command_parse_packed(args, n_args, true, &request) != STATUS_OK || !request.are_records)
        return;
    size_t size_bytes = 0;
    for (size_t i = 0; i < request.keys.n_keys; i++)
        size_bytes += keys_item(&request.keys, i).size;
    struct key_format format = script[0] < 128
                                   ? key_format_of(KEY_WORDS, 1 + script[0] % KEY_MAX_SPAN)
                                   : key_format_of(KEY_KMERS, 1 + script[0] % KMER_MAX_SPAN);
    add_and_check(&request, format, record_max_keys(size_bytes));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_with_parts((struct bytes){(const char *)data, size}, run_script);
    return 0;
}
