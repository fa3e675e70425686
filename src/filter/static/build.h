/* build.h: the static layout's build, as layout.h describes it. */
#pragma once

#include "filter/bulk.h"

enum status static_build(struct layer *layer, const struct digest_source *source);
