/* multi.h: what admission needs of transactions. */
#pragma once

#include "server/command.h"

/* Copies the call for EXEC, and replies. */
void multi_queue(struct call *call);

/* Makes EXEC refuse the open transaction, if there is one. */
void multi_abort(struct session *session);

void multi_exec(struct call *call);

/* For EXEC, as command_first_name() and command_begin_quick(). */
struct bytes multi_first_name(const struct session *session);
bool multi_begin_quick(struct call *call);
