/* answers.h: judging replies. A wrong one gives STATUS_DAMAGED. Any thread may call. */
#pragma once

#include "bench/workload.h"

/* A request's answers so far. `bitmap` has room for a batch, in whole words. */
struct partial_answer {
    uint8_t *bitmap;
    size_t n_keys; /* back at 0 once the request is answered */
};

enum status answers_take_reply(struct workload *workload, struct request_batch *batch,
                               const struct filterd_reply *reply, struct partial_answer *partial);

enum status answers_check_bitmap(struct workload *workload, struct request_batch *batch,
                                 const uint8_t *bitmap);

/* Once the load has ended: judges what could not be judged at once. */
enum status answers_conclude(struct workload *workload);
