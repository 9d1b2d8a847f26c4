/* What the tools in pgas/_tools need of the engine, besides the observer's calls. */
#ifndef PGAS_DIAGNOSIS_H
#define PGAS_DIAGNOSIS_H

#include "request.h"

/* ---- method.c ---- */

/* By the observer, or for reminders. It makes both one branch in a call. */
extern bool calls_are_watched;

/* ---- stall.c ---- */

/* Counts the waits that begin or end, and the turns in which one is busy. */
extern uint64_t n_moves;
/* Whether this PE's bell has rung since the last nap, as it does within a long collective */
extern bool was_woken;
/* For a waiting thread, between two naps. */
bool stall_note_nap(void);

/* ---- unawaited.c ---- */

/* Whether requests that have to be awaited get a reminder */
extern bool reminds_to_await;
/* For what a call has given. */
void reminder_attach(const call_t *call, PyObject *result);
/* Steals the reminder of a request that is gone. The exception that is set stands. */
void reminder_conclude(PyObject *reminder, bool was_heeded);

extern PyMethodDef stall_functions[], unawaited_functions[], whereabouts_functions[],
    task_step_functions[];

#endif
