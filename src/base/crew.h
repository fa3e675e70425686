/* crew.h: the process's helper threads, for work in steps of some microseconds.
 *
 * A step waits only for the tasks that were begun, and the caller takes all those that nobody
 * else does. OpenMP's steps would wait for each thread to get a core, on a machine whose cores
 * have other work, and it keeps a team for every thread that calls. */
#pragma once

#include <stdbool.h>

enum { CREW_MAX_TASKS = 64 };

/* Any thread may call. False says that another has the crew. `n_threads` counts the caller. */
bool crew_hire(unsigned n_threads);
void crew_dismiss(void);

/* Calls `run` once for each task from 0 up, and returns when all are done. From step to step, a
 * task tends to get the same thread, and so its cache. */
void crew_run(unsigned n_tasks, void (*run)(unsigned task));

/* The same in two halves, between which the caller may do other work. */
void crew_start(unsigned n_tasks, void (*run)(unsigned task));
void crew_finish(void);
