/* budget.c: counting bytes against a limit. */
#include "base/budget.h"

#include <inttypes.h>
#include <uv.h>

#include "base/bytes.h"
#include "base/cgroup.h"
#include "base/heap.h"

#define UNCOUNTED_WASTE_BYTES (16 * MiB)

/* How much of the bytes from `used` to `used + size` lies past the limit. */
static uint64_t excess_bytes(const struct budget *budget, uint64_t used_bytes, uint64_t size_bytes)
{
    uint64_t left_bytes = budget->limit_bytes - min_u64(used_bytes, budget->limit_bytes);
    return size_bytes - min_u64(size_bytes, left_bytes);
}

static enum status refuse(const struct budget *budget, uint64_t size_bytes, uint64_t left_bytes,
                          uint64_t gap_bytes)
{
    status_describe("%" PRIu64 " bytes are needed, but %s leaves %" PRIu64 " of %" PRIu64,
                    size_bytes, budget->name, left_bytes, budget->limit_bytes);
    if (gap_bytes > 0)
        status_describe("%s; gaps between small filters take %" PRIu64
                        " until they are used again, or until a restart",
                        status_message(), gap_bytes);
    return STATUS_NO_MEMORY;
}

static enum status count_as_used(struct budget *budget, uint64_t size_bytes)
{
    uint64_t waste_bytes = budget->counts_heap_waste ? heap_waste_bytes() : 0;
    uint64_t gap_bytes = waste_bytes - min_u64(waste_bytes, UNCOUNTED_WASTE_BYTES);
    uint64_t used = atomic_load(&budget->used_bytes);
    for (;;) {
        uint64_t excess = excess_bytes(budget, used + gap_bytes, size_bytes);
        if (excess > 0 && !budget->overflow)
            return refuse(budget, size_bytes, size_bytes - excess, gap_bytes);
        enum status status = budget_take(budget->overflow, excess);
        if (status != STATUS_OK ||
            atomic_compare_exchange_strong(&budget->used_bytes, &used, used + size_bytes))
            return status;
        budget_give(budget->overflow, excess);
    }
}

enum status budget_take(struct budget *budget, uint64_t size_bytes)
{
    if (!budget || size_bytes == 0)
        return STATUS_OK;
    enum status status = count_as_used(budget, size_bytes);
    if (status != STATUS_OK || !budget->approve)
        return status;
    status = budget->approve(budget);
    if (status != STATUS_OK)
        budget_give(budget, size_bytes);
    return status;
}

void budget_give(struct budget *budget, uint64_t size_bytes)
{
    if (!budget || size_bytes == 0)
        return;
    uint64_t used = atomic_fetch_sub(&budget->used_bytes, size_bytes) - size_bytes;
    budget_give(budget->overflow, excess_bytes(budget, used, size_bytes));
}

uint64_t budget_machine_bytes(void)
{
    return min_u64(uv_get_total_memory(), cgroup_read_limits(CGROUP_OWN_PROCESS).memory_bytes);
}
