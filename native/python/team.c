/* TeamBase, and the collectives that stay in C: those of one round, on a team that has no other
 * under way.
 *
 * They post the very message that the Python steps would, so members may use either. If the round
 * does not end plainly, or another collective is called behind it, the team's queue adopts the
 * request. Its steps find the message already posted, and carry on from there.
 */
#include "request.h"

enum { TEAM, GIVEN_VALUE, GIVEN_OP, GIVEN_OUT };

/* Their values, which end their messages, may differ. */
static bool all_made_one_call(const pgas_round_t *round, int64_t value_nbytes) {
    pgas_run_t first = {0};
    pgas_round_read(round, &first);
    if (first.nbytes < value_nbytes || first.nbytes > PGAS_MESSAGE_CAPACITY) return false;
    for (pgas_run_t run = first; pgas_round_read(round, &run);)
        if (run.nbytes != first.nbytes ||
            memcmp(run.message, first.message, (size_t)(first.nbytes - value_nbytes)) != 0)
            return false;
    return true;
}

/* NULL with no exception leaves it to Python. */
static PyObject *conclude(request_t *request, const team_t *team) {
    const reduction_t *reduction = &request->round.reduction;
    if (!all_made_one_call(team->round, 8 * reduction->count)) return NULL;
    return reduction->count ? reduction_conclude(reduction, request->kept[GIVEN_OUT], team->round)
                            : Py_NewRef(Py_None);
}

static pgas_status_t poll(pgas_operation_t *operation, bool spin) {
    request_t *request = request_of(operation);
    team_t *team = (team_t *)request->kept[TEAM];
    pgas_status_t status = team->begun == request ? pgas_round_poll(team->round, spin)
                                                  : PGAS_PENDING; /* or it is being adopted */
    PyObject *result = status == PGAS_OK ? conclude(request, team) : NULL;
    if (result) {
        pgas_round_end(team->round);
        Py_CLEAR(team->begun);
        request_settle(request, REQUEST_FINISHED, result);
    } else if (status != PGAS_PENDING && !PyErr_Occurred()) {
        discard(call_shielded((PyObject *)team, "_take_over", "()"));
    }
    return PGAS_PENDING;
}

static void blame(pgas_operation_t *operation, pgas_sequences_t *pes) {
    const team_t *team = (team_t *)request_of(operation)->kept[TEAM];
    pgas_round_blame(team->round, pes);
}

static bool is_idle(const team_t *team) {
    return team->begun == NULL && !team->round->queued &&
           pgas_check_open(&team->allocation->core) == PGAS_OK;
}

static PyObject *begin(call_t *call, const char *message, int64_t nbytes, reduction_t reduction) {
    static const pgas_operation_kind_t operation_kind = {poll, pgas_wake_on_every_turn, blame,
                                                         NULL};
    static const request_kind_t kind = {.runs_python = true};
    team_t *team = (team_t *)call->given[0];
    const pgas_allocation_t *allocation = &team->allocation->core;
    /* Made first, since allocating may collect garbage and so let another thread in. */
    request_t *request = request_pending(&kind, call->method->operation);
    if (request == NULL || !is_idle(team)) {
        Py_XDECREF(request);
        return NULL;
    }
    request->operation = (pgas_operation_t){&operation_kind, allocation->node,
                                            .topics = allocation->topic |
                                                      (allocation->node->net ? PGAS_NET_TOPIC : 0)};
    request->round.reduction = reduction, request->kept[TEAM] = Py_NewRef(team);
    team->begun = NEW_REF(request);
    pgas_round_post(team->round, message, nbytes);
    return (PyObject *)request;
}

/* Across nodes even one round has steps, which must be taken whether it is awaited or not. */
static PyObject *keep_going(PyObject *begun) {
    request_t *request = (request_t *)begun;
    const team_t *team = request ? (team_t *)request->kept[TEAM] : NULL;
    if (team == NULL || !team->allocation->core.spans_nodes) return begun;
    pgas_round_poll(team->round, false); /* sends what it can */
    progress_keep_running(request);
    return begun;
}

/* The format is that of Call in _collectives/calls.py. */
static PyObject *meet(call_t *call, const char *message) {
    return observer_holds
               ? NULL
               : keep_going(begin(call, message, (int64_t)strlen(message), (reduction_t){0}));
}

static PyObject *barrier(call_t *call) {
    return nothing_to_complete() ? meet(call, "barrier|||\n") : NULL;
}

static PyObject *sync_team(call_t *call) { return meet(call, "sync|||\n"); }

static PyObject *reduce(call_t *call) {
    enum { SELF, VALUE, OP, ROOT, OUT };
    PyObject **given = call->given, *out = is_omitted(given[OUT]) ? NULL : given[OUT];
    if (observer_holds || !is_omitted(given[ROOT])) return NULL;
    reduction_t reduction;
    char message[PGAS_MESSAGE_CAPACITY];
    int64_t nbytes = reduction_write(&reduction, given[VALUE], given[OP], out,
                                     ((team_t *)given[SELF])->round->value_room, message);
    request_t *request = nbytes < 0 ? NULL : (request_t *)begin(call, message, nbytes, reduction);
    if (request == NULL) return NULL;
    request->kept[GIVEN_VALUE] = Py_NewRef(given[VALUE]),
    request->kept[GIVEN_OP] = Py_XNewRef(given[OP]), request->kept[GIVEN_OUT] = Py_XNewRef(out);
    return keep_going((PyObject *)request);
}

const method_spec_t team_methods[] = {
    {.key = "Team.barrier", barrier, &TeamBaseType},
    {.key = "Team.sync", sync_team, &TeamBaseType},
    {.key = "Team.reduce", reduce, &TeamBaseType},
    {0},
};

/* ---- The type ---- */

/* Keeps later calls out of C. Gives the collective that C has begun, or None. */
static PyObject *hand_over(PyObject *self, PyObject *Py_UNUSED(args)) {
    team_t *team = (team_t *)self;
    request_t *request = team->begun;
    team->round->queued = true, team->begun = NULL;
    if (request == NULL) Py_RETURN_NONE;
    PyObject **kept = request->kept;
    return Py_BuildValue(
        "NOOOO", request, request->name, kept[GIVEN_VALUE] ? kept[GIVEN_VALUE] : Py_None,
        kept[GIVEN_OP] ? kept[GIVEN_OP] : WORD("sum"), kept[GIVEN_OUT] ? kept[GIVEN_OUT] : Py_None);
}

static PyObject *team_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    PyObject *runtime, *more;
    allocation_t *allocation;
    team_t *team = PyArg_ParseTuple(args, "OO!O", &runtime, &AllocationBaseType, &allocation, &more)
                       ? (team_t *)type->tp_alloc(type, 0)
                       : NULL;
    static pgas_round_t unopened = {.queued = true};
    if (team) team->allocation = NEW_REF(allocation), team->round = &unopened;
    return (PyObject *)team;
}

static PyObject *use_round(PyObject *self, PyObject *address) {
    pgas_round_t *round = PyLong_AsVoidPtr(address);
    if (round) ((team_t *)self)->round = round;
    return none_if(round != NULL);
}

static int team_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((team_t *)self)->begun);
    Py_VISIT(((team_t *)self)->allocation);
    return 0;
}

static int team_clear(PyObject *self) {
    Py_CLEAR(((team_t *)self)->begun);
    return 0;
}

static void team_dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    team_clear(self);
    Py_DECREF(((team_t *)self)->allocation);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject TeamBaseType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "pgas._engine.TeamBase",
    .tp_basicsize = sizeof(team_t),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = team_new,
    .tp_traverse = team_traverse,
    .tp_clear = team_clear,
    .tp_dealloc = team_dealloc,
    .tp_methods = (PyMethodDef[]){{"_use_round", use_round, METH_O, NULL},
                                  {"_hand_over", hand_over, METH_NOARGS, NULL},
                                  {0}},
};
