/* layout.c: the list of layouts. A kind that is missing from it does not compile. */
#include "filter/layout.h"

extern const struct layout bloom_layout, cuckoo_layout, static_layout;

const struct layout *layout_of(enum filter_kind kind)
{
    switch (kind) {
    case FILTER_BLOOM:
        return &bloom_layout;
    case FILTER_CUCKOO:
        return &cuckoo_layout;
    case FILTER_STATIC:
        return &static_layout;
    }
    return NULL;
}
