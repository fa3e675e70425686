/* test_structures.c: the table of names and the timers, against plain arrays. */
#include "support.h"

#include "engine/catalog/name_table.h"
#include "engine/timers.h"

enum { N_ITEMS = 3000 };

static struct item {
    struct name name;
    uint32_t number;
    bool listed, listed_throughout;
    unsigned n_visits;
} items[N_ITEMS];

static void count_visit(void *context, struct name *name)
{
    (void)context;
    ((struct item *)name)->n_visits++;
}

static void set_listed(struct name_table *names, struct item *item, bool listed)
{
    struct bytes text = {(char *)&item->number, sizeof item->number};
    assert_ptr_equal(name_table_find(names, text), item->listed ? &item->name : NULL);
    if (listed && !item->listed)
        name_table_insert(names, &item->name, text);
    if (!listed && item->listed)
        name_table_remove(names, &item->name);
    item->listed = listed;
    item->listed_throughout &= listed;
    name_table_resize(names);
}

TEST(a_scan_visits_each_lasting_name_once_while_the_table_grows_and_shrinks)
{
    enum { N_LASTING = 100 };
    uint64_t seed = 1;
    struct name_table names;
    assert_ok(name_table_init(&names, seed));
    for (uint32_t i = 0; i < N_ITEMS; i++) {
        items[i] = (struct item){.number = i, .listed_throughout = true};
        set_listed(&names, &items[i], i < N_LASTING);
    }
    uint64_t cursor = 0, sizes_seen = 0;
    do {
        cursor = name_table_scan(&names, cursor, count_visit, NULL);
        assert_true(cursor < UINT64_C(1) << 53);
        sizes_seen |= UINT64_C(1) << names.table.bits;
        if (random_below(&seed, 20) == 0) {
            size_t n_listed = N_ITEMS >> random_below(&seed, 6);
            for (size_t i = N_LASTING; i < N_ITEMS; i++)
                set_listed(&names, &items[i], i < n_listed);
        }
    } while (cursor != 0);
    assert_true(__builtin_popcountll(sizes_seen) >= 3);
    for (size_t i = 0; i < N_ITEMS; i++)
        assert_in_range(items[i].n_visits, items[i].listed_throughout, 1);
    assert_int_equal(name_table_scan(&names, UINT64_MAX, count_visit, NULL), 0);
    name_table_destroy(&names);
}

TEST(the_first_timer_is_always_the_soonest)
{
    static struct timer all[200];
    struct timers timers = {0};
    uint64_t seed = 2;
    for (int step = 0; step < 20000; step++) {
        struct timer *timer = &all[random_below(&seed, COUNT_OF(all))];
        uint64_t choice = random_below(&seed, 4);
        if (choice < 2)
            timers_set(&timers, timer, (int64_t)random_below(&seed, 1000));
        else
            timers_cancel(&timers, choice == 2 && timers.first ? timers.first : timer);
        int64_t soonest = INT64_MAX;
        for (size_t i = 0; i < COUNT_OF(all); i++)
            if (all[i].link && all[i].due_ms < soonest)
                soonest = all[i].due_ms;
        assert_int_equal(timers.first ? timers.first->due_ms : INT64_MAX, soonest);
        assert_true(!timers.first || timers.first->link);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_scan_visits_each_lasting_name_once_while_the_table_grows_and_shrinks),
        cmocka_unit_test(the_first_timer_is_always_the_soonest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
