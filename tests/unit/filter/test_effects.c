/* test_effects.c: images and effects: replay over copies taken during writes, and damaged bytes. */
#include "filter/effects.h"
#include "filter/image.h"
#include "filter/merge.h"
#include "support.h"

static const struct filter_spec specs[] = {
    {.capacity = 30000, .error_rate = 1e-5, .key_format = {.type = KEY_HEX}},
    {.capacity = 50, .error_rate = 0.01, .expansion = 2, .default_sized = true},
    {.capacity = 300, .error_rate = 0.01, .expansion = 2, .window_ms = 1000000},
    {.kind = FILTER_CUCKOO, .capacity = 1500, .error_rate = 1e-3, .key_format = {.type = KEY_HEX}},
    {.kind = FILTER_CUCKOO, .capacity = 60, .error_rate = 0.03, .expansion = 2},
    {.kind = FILTER_CUCKOO, .capacity = 40000, .error_rate = 1e-8, .expansion = 1},
};

struct writer {
    struct filter *filter;
    struct buffer log;
    uint64_t seed;
    int64_t now_ms;
};

static void merge_some(struct writer *writer)
{
    struct filter *other = make_filter(*filter_spec(writer->filter));
    add_keys(other, random_below(&writer->seed, 1000000), 20, NULL);
    struct merge merge;
    assert_ok(merge_begin(writer->filter, other, &merge));
    while (!merge.done && merge_step(&merge, writer->filter, other, &writer->log) == STATUS_OK)
        ;
    filter_free(other);
}

/* Any kind of write. Some are refused part of the way through. */
static void write_something(struct writer *writer)
{
    struct filter *filter = writer->filter;
    const struct filter_spec *spec = filter_spec(filter);
    writer->now_ms += (int64_t)random_below(&writer->seed, 200000) - 70000;
    filter_advance(filter, writer->now_ms, &writer->log);

    uint64_t digests[128];
    uint8_t answers[sizeof digests / 64];
    size_t n_keys = random_below(&writer->seed, COUNT_OF(digests)), n_applied;
    for (size_t i = 0; i < n_keys; i++)
        digests[i] = digest_of(random_below(&writer->seed, 3000));
    uint64_t choice = random_below(&writer->seed, 20);
    if (choice == 0 && spec->key_format.type == KEY_HEX)
        filter_fix_hex_bytes(filter, 20, &writer->log);
    else if (choice < 6 && spec->kind == FILTER_CUCKOO)
        filter_delete(filter, digests, n_keys, answers, &n_applied, &writer->log);
    else if (choice < 3 && spec->window_ms == 0)
        merge_some(writer);
    else
        filter_add(filter, digests, n_keys, choice % 2 ? ADD_ALWAYS : ADD_IF_ABSENT, answers,
                   &n_applied, &writer->log);
    assert_false(writer->log.failed);
}

static void write_up_to(struct writer *writer, uint64_t most_writes)
{
    for (uint64_t n = random_below(&writer->seed, most_writes + 1); n > 0; n--)
        write_something(writer);
}

static void finish_writer(struct writer *writer)
{
    filter_free(writer->filter);
    buffer_free(&writer->log);
}

static struct filter *copy_during_writes(struct writer *writer)
{
    struct buffer piece = {0};
    image_describe(writer->filter, &piece);
    struct filter *copy = NULL;
    assert_ok(image_new_filter(buffer_bytes(&piece), (struct filter_memory){0}, &copy));
    for (size_t i = 0; i < filter_n_layers(copy); i++) {
        const struct layer *layer = filter_layer(copy, i);
        uint64_t step_bytes = layer->size_bytes / 5 + 1; /* so pieces even split tags */
        for (uint64_t at = 0; at < layer->size_bytes; at += step_bytes) {
            write_up_to(writer, 2);
            const struct layer *live = image_find_layer(writer->filter, layer->serial);
            if (live)
                memcpy((char *)filter_layer(copy, i)->table + at, (const char *)live->table + at,
                       min_u64(step_bytes, layer->size_bytes - at));
        }
        piece.size = 0;
        for (uint64_t cursor = 0; image_next_copies(writer->filter, layer->serial, &cursor, &piece);
             piece.size = 0) {
            assert_ok(image_load_copies(copy, layer->serial, buffer_bytes(&piece)));
            write_up_to(writer, 2);
        }
    }
    buffer_free(&piece);
    return copy;
}

TEST(replay_over_a_copy_taken_during_writes_gives_the_filter)
{
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        for (uint64_t seed = 0; seed < 25; seed++) {
            struct writer writer = {.filter = make_filter(specs[i]), .seed = seed};
            write_up_to(&writer, 60);
            writer.log.size = 0;
            write_up_to(&writer, 30);
            struct filter *copy = copy_during_writes(&writer);
            write_up_to(&writer, 3);
            for (int round = 0; round < 2; round++) {
                assert_ok(effects_replay(copy, buffer_bytes(&writer.log)));
                assert_filters_equal(copy, writer.filter);
            }
            filter_free(copy);
            finish_writer(&writer);
        }
}

TEST(a_write_whose_effects_find_no_room_is_not_applied)
{
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        for (uint64_t limit_bytes = 0; limit_bytes < 20000; limit_bytes += 37 + limit_bytes / 4) {
            struct budget budget = {.name = "the limit", .limit_bytes = limit_bytes};
            struct writer writer = {make_filter(specs[i]), {.budget = &budget}, limit_bytes, 0};
            for (int n = 0; n < 40; n++)
                write_something(&writer);
            struct filter *copy = make_filter(specs[i]);
            assert_ok(effects_replay(copy, buffer_bytes(&writer.log)));
            assert_filters_equal(copy, writer.filter);
            filter_free(copy);
            finish_writer(&writer);
        }
}

static void patch_lines(void *context, const struct layer *layer, uint64_t line, uint64_t n_lines)
{
    const struct layer *mirror = image_find_layer(context, layer->serial);
    memcpy((char *)mirror->table + line * LINE_BYTES, (char *)layer->table + line * LINE_BYTES,
           n_lines * LINE_BYTES);
}

TEST(the_reported_lines_are_all_that_changed)
{
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        struct writer writer = {.filter = make_filter(specs[i]), .seed = i};
        for (int n = 0; n < 60; n++, writer.log.size = 0) {
            struct filter *before = copy_filter(writer.filter);
            write_something(&writer);
            struct filter *mirror = copy_filter(writer.filter);
            for (size_t index = 0; index < filter_n_layers(mirror); index++) {
                const struct layer *layer = filter_layer(mirror, index);
                const struct layer *old = image_find_layer(before, layer->serial);
                if (old)
                    memcpy(layer->table, old->table, layer->size_bytes);
                else
                    memset(layer->table, 0, layer->size_bytes);
            }
            effects_each_line(writer.filter, buffer_bytes(&writer.log), patch_lines, mirror);
            assert_filters_equal(mirror, writer.filter);
            filter_free(before);
            filter_free(mirror);
        }
        finish_writer(&writer);
    }
}

TEST(effects_are_compact)
{
    struct filter *filter = make_filter(specs[0]);
    struct buffer effects = {0};
    add_keys(filter, 0, 10000, &effects);
    assert_at_most(effects.size, 8 * 10000 + 64);
    effects.size = 0;
    add_keys(filter, 0, 10000, &effects);
    assert_int_equal(effects.size, 0);
    buffer_free(&effects);
    filter_free(filter);
}

/* Whatever a damaged filter holds, a key that it accepts from now on is present. */
static void check_usable(struct filter *filter, uint64_t seed)
{
    struct writer writer = {.filter = filter, .seed = seed};
    if (filter_spec(filter)->kind == FILTER_CUCKOO || filter_spec(filter)->window_ms != 0)
        write_up_to(&writer, 2);
    uint64_t digest = digest_of(ABSENT_KEYS);
    uint8_t was_new;
    size_t n_applied;
    if (filter_add(filter, &digest, 1, ADD_ALWAYS, &was_new, &n_applied, NULL) == STATUS_OK)
        assert_true(filter_count(filter, digest) > 0);
    assert_at_most(stats_of(filter).estimated_error_rate, 1);
    finish_writer(&writer);
}

/* An exact-size copy, cut or with a byte changed, so that a sanitizer sees any read past it. */
static struct bytes damage(struct bytes clean, uint64_t *seed)
{
    size_t size = random_below(seed, 8) ? clean.size : 1 + random_below(seed, clean.size);
    char *data = allocate(size - 1);
    memcpy(data, clean.data, size);
    data[random_below(seed, size)] = (char)(random_next(seed) >> random_below(seed, 64) >> 50);
    return (struct bytes){data, size};
}

TEST(damaged_descriptions_and_effects_are_refused_or_harmless)
{
    size_t n_refused = 0, n_taken = 0;
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        struct writer writer = {.filter = make_filter(specs[i]), .seed = i};
        for (int n = 0; n < 8; n++)
            write_something(&writer);
        struct buffer description = {0};
        image_describe(writer.filter, &description);
        for (uint64_t seed = 0, round = 0; round < 600; round++) {
            struct budget budget = {.name = "the limit", .limit_bytes = MiB};
            struct filter_memory memory = {.budget = &budget};
            struct filter *filter = NULL;
            struct bytes bad = damage(buffer_bytes(round % 2 ? &description : &writer.log), &seed);
            enum status status;
            if (round % 2) {
                status = image_new_filter(bad, memory, &filter);
            } else {
                assert_ok(filter_new(&specs[i], memory, &filter));
                status = effects_replay(filter, bad);
            }
            assert_true(status == STATUS_OK || status == STATUS_DAMAGED ||
                        status == STATUS_NO_MEMORY);
            ++*(status == STATUS_OK ? &n_taken : &n_refused);
            if (filter)
                check_usable(filter, seed);
            assert_int_equal(budget.used_bytes, 0);
            free((char *)bad.data);
        }
        buffer_free(&description);
        finish_writer(&writer);
    }
    assert_true(n_refused > 500 && n_taken > 500);
}

TEST(tables_of_random_bytes_are_harmless)
{
    uint64_t seed = 9;
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        struct filter *filter = make_filter(specs[i]);
        uint64_t *words = filter_layer(filter, 0)->table;
        for (uint64_t word = 0; word < filter_layer(filter, 0)->size_bytes / 8; word++)
            words[word] = random_next(&seed);
        check_usable(filter, seed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replay_over_a_copy_taken_during_writes_gives_the_filter),
        cmocka_unit_test(a_write_whose_effects_find_no_room_is_not_applied),
        cmocka_unit_test(the_reported_lines_are_all_that_changed),
        cmocka_unit_test(effects_are_compact),
        cmocka_unit_test(damaged_descriptions_and_effects_are_refused_or_harmless),
        cmocka_unit_test(tables_of_random_bytes_are_harmless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
