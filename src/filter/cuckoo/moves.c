/* moves.c: finding room for a tag by moving others to their second buckets. */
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

/* Breadth first, the path is a shortest one, and so passes no bucket twice. Tags are kept as they
 * were read, since other threads may be moving them. */
static inline bool find_path(struct layer copy, unsigned tag_bits, const struct cuckoo_place *place,
                             struct path *out)
{
    copy.shape.tag_bits = (uint8_t)tag_bits; /* now a constant */
    const struct layer *layer = &copy;
    uint64_t tree[SEARCH_BUCKETS];
    uint32_t tags[SEARCH_BUCKETS];
    tree[0] = place->buckets[0];
    tree[1] = place->buckets[1];
    tags[0] = tags[1] = place->tag;
    for (size_t first = 2; first < SEARCH_BUCKETS; first += SEARCH_STEP) {
        for (size_t node = first; node < first + SEARCH_STEP; node++) {
            uint64_t slot = slot_leading_to(tree, node);
            tags[node] = tag_in(layer, slot);
            tree[node] = cuckoo_other_bucket(&layer->shape, slot / CUCKOO_BUCKET_SLOTS, tags[node]);
            prefetch_bucket(layer, tree[node]);
        }
        for (size_t node = first; node < first + SEARCH_STEP; node++) {
            unsigned empty = slots_holding(layer, tree[node], 0);
            if (!empty)
                continue;
            out->slots[0] = first_slot(tree[node], empty);
            out->tags[0] = tags[node];
            for (out->n_slots = 1; node >= 2; out->n_slots++) {
                out->slots[out->n_slots] = slot_leading_to(tree, node);
                node = (node - 2) / CUCKOO_BUCKET_SLOTS;
                out->tags[out->n_slots] = tags[node];
            }
            return true;
        }
    }
    return false;
}

__attribute__((flatten)) bool cuckoo_find_path(struct layer layer, const struct cuckoo_place *place,
                                               struct path *out)
{
    return layer.shape.tag_bits == 8    ? find_path(layer, 8, place, out)
           : layer.shape.tag_bits == 16 ? find_path(layer, 16, place, out)
                                        : find_path(layer, 32, place, out);
}

bool cuckoo_insert(struct change *change, const struct layer *layer, uint64_t bucket, uint32_t tag)
{
    struct cuckoo_place place = cuckoo_place_at(&layer->shape, bucket, tag);
    return insert(change, layer, &place);
}
