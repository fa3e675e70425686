/* moves.c: making room for a tag by moving others to their second buckets. */
#include "filter/cuckoo/slots.h"

enum {
    SEARCH_BUCKETS = 10922, /* 2 + 8 + ... + 2 * 4^MAX_MOVES */
    SEARCH_STEP = 8,        /* buckets fetched together */
};

/* The search is a tree in an array: nodes 0 and 1 are the key's buckets, and node 2 + 4p + s is
 * where the tag in slot s of node p could go. */
static inline uint64_t slot_leading_to(const uint64_t *tree, size_t node)
{
    return tree[(node - 2) / CUCKOO_BUCKET_SLOTS] * CUCKOO_BUCKET_SLOTS +
           (node - 2) % CUCKOO_BUCKET_SLOTS;
}

/* Finds the whole path before it moves a tag. Breadth first, the path is a shortest one, and so
 * passes no bucket twice. */
bool cuckoo_insert_by_moving(struct change *change, const struct layer *layer,
                             const struct cuckoo_place *place)
{
    const struct layer_shape *shape = &layer->shape;
    uint64_t tree[SEARCH_BUCKETS];
    tree[0] = place->buckets[0];
    tree[1] = place->buckets[1];
    for (size_t first = 2; first < SEARCH_BUCKETS; first += SEARCH_STEP) {
        for (size_t node = first; node < first + SEARCH_STEP; node++) {
            tree[node] = bucket_after_move(layer, slot_leading_to(tree, node));
            prefetch_bucket(layer, tree[node]);
        }
        for (size_t node = first; node < first + SEARCH_STEP; node++) {
            unsigned empty = slots_holding(layer, tree[node], 0);
            if (empty && change->batch) { /* an earlier key may have planned for the slot */
                batch_settle(change->batch, tree[node]);
                empty = slots_holding(layer, tree[node], 0);
            }
            if (!empty)
                continue;
            uint64_t gap = cuckoo_first_slot(tree[node], empty);
            for (size_t at = node; at >= 2; at = (at - 2) / CUCKOO_BUCKET_SLOTS) {
                uint64_t slot = slot_leading_to(tree, at);
                put_tag(change, layer, gap, cuckoo_slot_get(layer->table, shape->tag_bits, slot));
                gap = slot;
            }
            put_tag(change, layer, gap, place->tag);
            return true;
        }
    }
    return false;
}

bool cuckoo_insert(struct change *change, const struct layer *layer, uint64_t bucket, uint32_t tag)
{
    struct cuckoo_place place = {{bucket, cuckoo_other_bucket(&layer->shape, bucket, tag)}, tag};
    return insert(change, layer, &place);
}
