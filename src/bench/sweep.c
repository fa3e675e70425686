/* sweep.c: from lists of values to cells. */
#include "bench/sweep.h"

static enum status add_cell(struct sweep *sweep, struct cell cell)
{
    cell_settle(&cell);
    for (size_t i = 0; i < sweep->n_cells; i++)
        if (cells_agree(&cell, &sweep->cells[i], SCOPE_ALL))
            return STATUS_OK;
    if (sweep->n_cells == SWEEP_MAX_CELLS)
        return fail_with(STATUS_INVALID, "that is more than %d cases", SWEEP_MAX_CELLS);
    sweep->cells[sweep->n_cells++] = cell;
    return STATUS_OK;
}

static enum status cross(struct sweep *sweep, struct cell cell, const char *line);

/* `list` ends at a space, after which come more axes. */
static enum status vary(struct sweep *sweep, struct cell cell, struct bytes axis, const char *list)
{
    const char *rest = list + strcspn(list, " ");
    for (;; list++) {
        struct bytes value = {list, strcspn(list, ", ")};
        enum status status = cell_set(&cell, axis, value);
        if (status == STATUS_OK)
            status = cross(sweep, cell, rest);
        list += value.size;
        if (status != STATUS_OK || list == rest)
            return status;
    }
}

static enum status cross(struct sweep *sweep, struct cell cell, const char *line)
{
    line += strspn(line, " ");
    if (!*line)
        return add_cell(sweep, cell);
    struct bytes axis = {line, strcspn(line, "= ")};
    if (line[axis.size] != '=')
        return fail_with(STATUS_INVALID, "%s is not AXIS=VALUE,...", text_quote(axis).text);
    return vary(sweep, cell, axis, line + axis.size + 1);
}

enum status sweep_vary(struct sweep *sweep, const char *axis, const char *list)
{
    return vary(sweep, sweep->base, bytes_of(axis), list);
}

enum status sweep_cross(struct sweep *sweep, const char *line)
{
    return cross(sweep, sweep->base, line);
}

/* Lower runs sooner after `last`. Deletes wait, since they use the filter up. */
static int cost_after(const struct cell *last, const struct cell *next)
{
    if (!cells_share_filter(last, next))
        return 3;
    return next->op == OP_DELETE ? 2 : !cells_share_engine(last, next);
}

void sweep_order(struct sweep *sweep)
{
    struct cell *cells = sweep->cells;
    for (size_t at = 1; at < sweep->n_cells; at++) {
        size_t best = at;
        for (size_t i = at + 1; i < sweep->n_cells; i++)
            if (cost_after(&cells[at - 1], &cells[i]) < cost_after(&cells[at - 1], &cells[best]))
                best = i;
        struct cell next = cells[best];
        memmove(&cells[at + 1], &cells[at], (best - at) * sizeof next);
        cells[at] = next;
    }
}
