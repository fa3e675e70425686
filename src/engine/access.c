/* access.c: the engine's settings, and the way to the parts that lookup/ owns. */
#include "engine/access.h"

#include "engine/parts.h"

struct gpu *engine_gpu(const struct engine *engine)
{
    return engine->gpu;
}

const struct gpu_options *engine_gpu_options(const struct engine *engine)
{
    return &engine->gpu_options;
}

enum engine_choice engine_choice(const struct engine *engine)
{
    return engine->choice;
}

struct filter_memory engine_filter_memory(struct engine *engine)
{
    return (struct filter_memory){.budget = &engine->memory};
}

struct lookup_stats *engine_lookup_stats(struct engine *engine)
{
    return &WHOLE_ENGINE(engine)->lookup_stats;
}

struct idle_batchers *engine_idle_batchers(struct engine *engine)
{
    return &WHOLE_ENGINE(engine)->idle_batchers;
}
