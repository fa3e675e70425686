/* upload.h: sending all dirty lines of a withdrawn copy, be it new or left behind by writes. */
#pragma once

#include "gpu/copy/card_copy.h"

/* For the placer, without the lock. Writes go on meanwhile, and start a new list. */
enum status upload_copy(struct card_copy *copy, struct card_queue *queue);
