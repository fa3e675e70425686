/* connection_life.h: what a loop does with each of its connections. */
#pragma once

#include "server/connection.h"

bool connection_open(struct loop *loop, int fd); /* takes the socket if true */

/* Sends what is ready, resumes what was waiting, and closes if it is time. */
void connection_serve(struct connection *connection);

/* Enforces time limits and gives back idle memory. True if it needs another sweep. */
bool connection_sweep(struct connection *connection);
