/* The doors of Team: collectives of one round, on a team that has no other under way.
 *
 * A door posts the very message that the Python path would, so members may use either. If the
 * round does not end plainly, the Python path repeats the call, finds its message already posted,
 * and carries on from there.
 */
#include "door.h"

typedef struct {
    PyObject ob_base;
    pgas_round_t *core;
    request_t *early; /* the collective that a door has begun and not finished */
} team_t;

static const pgas_allocation_t *allocation_of(const team_t *team) {
    return team->core->team->allocation;
}

static bool update_reminder(team_t *team) {
    const pgas_allocation_t *allocation = allocation_of(team);
    return !allocation->spans_nodes ||
           remote_remind(allocation->node->net, (PyObject *)team, team->early);
}

/* Their values, which end their messages, may differ. */
static bool all_made_one_call(const pgas_round_t *core, int64_t value_nbytes) {
    pgas_run_t first = {0};
    pgas_round_read(core, &first);
    if (first.nbytes < value_nbytes || first.nbytes > PGAS_MESSAGE_CAPACITY) return false;
    for (pgas_run_t run = first; pgas_round_read(core, &run);)
        if (run.nbytes != first.nbytes ||
            memcmp(run.message, first.message, (size_t)(first.nbytes - value_nbytes)) != 0)
            return false;
    return true;
}

static pgas_status_t poll_round(request_t *request, bool spin, PyObject **result) {
    team_t *team = (team_t *)request_argument(request, 0);
    if (team->early != request) return PGAS_PENDING; /* another thread is handing it over */
    pgas_status_t status = pgas_round_poll(team->core, spin);
    if (status != PGAS_OK) return status;
    const reduction_t *reduction = &request->early.reduction;
    if (!all_made_one_call(team->core, 8 * reduction->count)) return PGAS_BAD_TYPE;
    *result = reduction->count ? reduction_conclude(reduction, team->core) : Py_NewRef(Py_None);
    if (*result == NULL) return PGAS_BAD_TYPE;
    pgas_round_end(team->core);
    Py_CLEAR(team->early);
    update_reminder(team);
    return PGAS_OK;
}

/* Through Python, which has the lock that keeps the team's collectives in order. */
static int hand_over_round(request_t *request) {
    PyObject *team = Py_NewRef(request_argument(request, 0));
    PyObject *none = PyObject_CallMethod(team, "_hand_over", NULL);
    Py_DECREF(team);
    Py_XDECREF(none);
    return none == NULL ? -1 : 0;
}

static const early_ops_t round_ops = {poll_round, hand_over_round};

static bool is_idle(const team_t *team) {
    return team->core != NULL && team->early == NULL && !team->core->queued &&
           pgas_allocation_state(allocation_of(team)) == PGAS_OK;
}

static bool can_begin(const door_t *door, const team_t *team) {
    const pgas_allocation_t *allocation = allocation_of(team);
    if (allocation->node->net == NULL) return true;
    bool completes_transfers = strcmp(door->spec->method, "barrier") == 0;
    return (!completes_transfers || remote_is_quiet(allocation->node->net)) &&
           (!allocation->spans_nodes || remote_can_remind());
}

/* NULL unless its doors have been opened. */
static team_t *team_of(const call_t *call) {
    team_t *team = (team_t *)call->args[0];
    return PyObject_TypeCheck(call->args[0], &TeamBaseType) && team->core ? team : NULL;
}

static PyObject *begin(const door_t *door, const call_t *call, const char *message, int64_t nbytes,
                       reduction_t reduction) {
    team_t *team = team_of(call);
    if (team == NULL || !can_begin(door, team)) return NULL;
    /* Made first, since allocating may collect garbage and so let another thread in. */
    request_t *request = request_early(&round_ops, door->python_path, call);
    if (request == NULL || !is_idle(team)) {
        Py_XDECREF(request);
        return NULL;
    }
    request->early.reduction = reduction;
    team->early = (request_t *)Py_NewRef((PyObject *)request);
    pgas_round_post(team->core, message, nbytes);
    if (allocation_of(team)->spans_nodes)
        pgas_round_poll(team->core, false); /* sends what it can */
    if (!update_reminder(team)) Py_CLEAR(request);
    return (PyObject *)request;
}

/* The format is that of Call in _collectives/calls.py. */
static PyObject *meet(const door_t *door, const call_t *call) {
    if (call->n_positional != 1 || call->keywords != NULL) return NULL;
    char message[16];
    char *end = stpcpy(stpcpy(message, door->spec->method), "|||\n");
    return begin(door, call, message, end - message, (reduction_t){0});
}

static PyObject *reduce(const door_t *door, const call_t *call) {
    enum { SELF, VALUE, OP, ROOT, OUT };
    PyObject *given[MAX_PARAMETERS];
    if (!door_bind(door, call, given) || given[VALUE] == NULL || !is_omitted(given[ROOT]) ||
        team_of(call) == NULL)
        return NULL;
    reduction_t reduction;
    char message[PGAS_MESSAGE_CAPACITY];
    int64_t nbytes = reduction_write(&reduction, given[VALUE], given[OP], given[OUT],
                                     team_of(call)->core->value_room, message);
    return nbytes < 0 ? NULL : begin(door, call, message, nbytes, reduction);
}

const door_spec_t team_doors[] = {
    {.method = "barrier", .handler = meet},
    {.method = "sync", .handler = meet},
    {.method = "reduce", .handler = reduce},
    {0},
};

/* ---- TeamBase: what the doors need to know of a Team ---- */

static PyObject *open_doors(PyObject *self, PyObject *core) {
    ((team_t *)self)->core = PyLong_AsVoidPtr(core);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* Shuts the doors, and moves a collective that they began to the Python path. That may finish it
 * and open them again, for another thread to begin the next; hence the loop. */
static PyObject *shut_doors(PyObject *self, PyObject *Py_UNUSED(args)) {
    team_t *team = (team_t *)self;
    while (team->core != NULL) {
        team->core->queued = true;
        request_t *request = team->early;
        if (request == NULL) break;
        team->early = NULL;
        update_reminder(team);
        int failed = request_forward(request);
        Py_DECREF(request);
        if (failed) return NULL;
    }
    Py_RETURN_NONE;
}

static int team_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((team_t *)self)->early);
    return 0;
}

static int team_clear(PyObject *self) {
    ((team_t *)self)->core = NULL;
    Py_CLEAR(((team_t *)self)->early);
    return 0;
}

static void team_dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    team_clear(self);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef team_methods[] = {
    {"_open_doors", open_doors, METH_O, NULL},
    {"_shut_doors", shut_doors, METH_NOARGS, NULL},
    {0},
};

PyTypeObject TeamBaseType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "pgas._fast.TeamBase",
    .tp_basicsize = sizeof(team_t),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_traverse = team_traverse,
    .tp_clear = team_clear,
    .tp_dealloc = team_dealloc,
    .tp_methods = team_methods,
};
