/* trail.c: an index from the log's positions to its segments. */
#include "store/trail.h"

#include "store/journal.h"

#define SPOT_EVERY_BYTES MiB

struct adopted {
    uint64_t number, end_position; /* UINT64_MAX until its commit is appended */
};

void trail_append_spot(struct buffer *spots, struct log_spot spot)
{
    const struct log_spot *end = spots->size ? (void *)(spots->data + spots->size) : NULL;
    if (!end || spot.segment != end[-1].segment ||
        spot.position >= end[-1].position + SPOT_EVERY_BYTES)
        buffer_append(spots, &spot, sizeof spot);
}

void trail_note(struct trail *trail, struct log_spot spot)
{
    pthread_mutex_lock(&trail->mutex);
    trail_append_spot(&trail->spots, spot);
    pthread_mutex_unlock(&trail->mutex);
}

void trail_begin(struct trail *trail, struct buffer *spots)
{
    pthread_mutex_lock(&trail->mutex);
    buffer_free(&trail->spots);
    buffer_append_moving(&trail->spots, spots);
    memset(trail->ends, 0, sizeof trail->ends);
    trail->max_kept_bytes = trail->adopted.size = 0;
    pthread_mutex_unlock(&trail->mutex);
}

/* With the mutex held. */
static struct log_spot find_spot(const struct trail *trail, uint64_t position)
{
    const struct log_spot *spots = (const void *)trail->spots.data;
    size_t n_spots = trail->spots.size / sizeof *spots;
    while (n_spots > 0 && spots[n_spots - 1].position > position)
        n_spots--;
    if (n_spots == 0)
        return (struct log_spot){0};
    struct log_spot best = spots[n_spots - 1];
    for (size_t i = 0; i < COUNT_OF(trail->ends); i++)
        if (trail->ends[i].position > best.position && trail->ends[i].position <= position)
            best = trail->ends[i];
    return best;
}

struct log_spot trail_find(struct trail *trail, uint64_t position)
{
    pthread_mutex_lock(&trail->mutex);
    struct log_spot spot = find_spot(trail, position);
    pthread_mutex_unlock(&trail->mutex);
    return spot;
}

void trail_note_read(struct trail *trail, struct log_spot end)
{
    pthread_mutex_lock(&trail->mutex);
    trail->ends[trail->n_reads++ % COUNT_OF(trail->ends)] = end;
    pthread_mutex_unlock(&trail->mutex);
}

/* ---- Keeping ---- */

void store_keep_log(struct store *store, uint64_t position, uint64_t max_bytes)
{
    store->trail.keep_position = position;
    store->trail.max_kept_bytes = max_bytes;
}

void trail_note_file(struct trail *trail, uint64_t number)
{
    pthread_mutex_lock(&trail->mutex);
    buffer_append(&trail->adopted, &(struct adopted){number, UINT64_MAX}, sizeof(struct adopted));
    pthread_mutex_unlock(&trail->mutex);
}

void trail_place_files(struct trail *trail, uint64_t end_position)
{
    pthread_mutex_lock(&trail->mutex);
    struct adopted *files = (void *)trail->adopted.data;
    for (size_t i = trail->adopted.size / sizeof *files;
         i-- > 0 && files[i].end_position == UINT64_MAX;)
        files[i].end_position = end_position;
    pthread_mutex_unlock(&trail->mutex);
}

/* With the mutex held. Forgets those that are named before `from`. */
static void spare_files(struct trail *trail, uint64_t from, struct buffer *numbers)
{
    const struct adopted *files = (const void *)trail->adopted.data;
    size_t n_gone = 0;
    for (size_t i = 0; i < trail->adopted.size / sizeof *files; i++) {
        if (files[i].end_position <= from)
            n_gone++;
        else
            buffer_append(numbers, &files[i].number, sizeof files[i].number);
    }
    buffer_drop_front(&trail->adopted, n_gone * sizeof *files);
}

void trail_spare(struct store *store, uint64_t end, struct files_in_use *in_use)
{
    struct trail *trail = &store->trail;
    uint64_t from = trail->keep_position;
    uint64_t max_bytes = min_u64(trail->max_kept_bytes, room_left_bytes(&store->room) / 2);
    bool keeps = from < end && end - from <= max_bytes && !room_is_full(&store->room);

    pthread_mutex_lock(&trail->mutex);
    spare_files(trail, keeps ? from : end, &in_use->filters);
    uint64_t needed = keeps ? find_spot(trail, from).segment : 0;
    if (needed != 0)
        in_use->first_segment = min_u64(in_use->first_segment, needed);
    size_t gone_bytes = 0;
    while (gone_bytes < trail->spots.size &&
           ((struct log_spot *)(void *)(trail->spots.data + gone_bytes))->segment <
               in_use->first_segment)
        gone_bytes += sizeof(struct log_spot);
    buffer_drop_front(&trail->spots, gone_bytes);
    pthread_mutex_unlock(&trail->mutex);
}
