/* What request.c and request_type.c share. */
#ifndef PGAS_REQUEST_H
#define PGAS_REQUEST_H

#include "door.h"

extern PyObject *request_progress_hook; /* Progress.poll_running */

void request_dealloc(PyObject *self);
/* Steals the subject. */
void request_become(request_t *request, request_state_t state, PyObject *subject);
/* The request that holds the outcome: finished, failed or pending. Borrowed; NULL on error. */
request_t *request_resolve(request_t *request, bool spin);

#endif
