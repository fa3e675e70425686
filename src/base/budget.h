/* budget.h: a limit on bytes that many threads draw from. A NULL budget has no limit. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

struct budget {
    const char *name; /* the setting that a refusal names, such as "--max-memory" */
    uint64_t limit_bytes;
    _Atomic uint64_t used_bytes;
    bool counts_heap_waste; /* gaps in base/heap.h's memory, past a few MiB, use up the limit too */
    /* If set, it is charged with all past the limit, in place of refusing. Not with the above. */
    struct budget *overflow;
    /* If set, it is asked once bytes are counted as used, and may still refuse them. */
    enum status (*approve)(struct budget *budget);
};

/* STATUS_NO_MEMORY says how many bytes were needed and how many are left. */
enum status budget_take(struct budget *budget, uint64_t size_bytes);
void budget_give(struct budget *budget, uint64_t size_bytes);

/* The machine's memory, or the limit of this process's cgroup where that is lower. */
uint64_t budget_machine_bytes(void);

/* The default limit for filters. The rest is for buffers, the page cache and the system. */
static inline uint64_t budget_default_filter_bytes(void)
{
    return budget_machine_bytes() / 100 * 80;
}
