/* The doors of Team: collectives of one round, on a team of one node that has no other under way.
 *
 * A door posts the very message that the Python path would, so members may use either. If the
 * round does not end plainly, the Python path repeats the call, finds its message already posted,
 * and carries on from there.
 */
#include "door.h"

#include "../element.h"

typedef struct {
    PyObject ob_base;
    pgas_team_t *core;
    request_t *early; /* the collective that a door has begun and not finished */
} team_t;

enum { SUM, PROD, MIN, MAX, AND, OR, XOR, NO_REDUCTION = -1 };
static const char *const reductions[] = {"sum", "prod", "min", "max", "and", "or", "xor", NULL};

static int64_t fold_integers(int op, int64_t left, int64_t right) {
    switch (op) {
    case SUM: return (int64_t)((uint64_t)left + (uint64_t)right);
    case PROD: return (int64_t)((uint64_t)left * (uint64_t)right);
    case MIN: return left < right ? left : right;
    case MAX: return left > right ? left : right;
    case AND: return left & right;
    case OR: return left | right;
    default: return left ^ right;
    }
}

/* NaN where the bits of NumPy's answer are its own choice: with a NaN, or between 0 and -0. */
static double fold_reals(int op, double left, double right) {
    if (op == SUM) return left + right;
    if (op == PROD) return left * right;
    if (left < right) return op == MIN ? left : right;
    if (left > right) return op == MIN ? right : left;
    return left == right && !signbit(left) == !signbit(right) ? left : NAN;
}

/* The result, if all members made the same call; otherwise NULL with no exception. */
static PyObject *conclude(const pgas_team_t *core, int op, bool real) {
    int64_t nbytes, their_nbytes;
    const char *mine = pgas_team_message(core, core->block->my_pe, &nbytes);
    int64_t call_nbytes = op == NO_REDUCTION ? nbytes : nbytes - 8;
    union {
        int64_t integer;
        double real;
    } total = {0}, term;
    for (int64_t pe = 0; pe < core->block->n_pes; pe++) {
        const char *theirs = pgas_team_message(core, pe, &their_nbytes);
        if (their_nbytes != nbytes || memcmp(theirs, mine, (size_t)call_nbytes) != 0) return NULL;
        if (op == NO_REDUCTION) continue;
        memcpy(&term, theirs + call_nbytes, 8);
        if (pe == 0)
            total = term;
        else if (real)
            total.real = fold_reals(op, total.real, term.real);
        else
            total.integer = fold_integers(op, total.integer, term.integer);
    }
    if (op == NO_REDUCTION) Py_RETURN_NONE;
    if (!real) return PyLong_FromLongLong(total.integer);
    return isnan(total.real) ? NULL : PyFloat_FromDouble(total.real);
}

static pgas_status_t poll_round(request_t *request, bool spin, PyObject **result) {
    team_t *team = (team_t *)request_owner(request);
    if (team->early != request) return PGAS_PENDING; /* another thread is handing it over */
    pgas_status_t status = pgas_team_poll(team->core, spin);
    if (status != PGAS_OK) return status;
    *result = conclude(team->core, request->early.reduction.op, request->early.reduction.real);
    if (*result == NULL) return PGAS_BAD_TYPE;
    pgas_team_end_round(team->core);
    Py_CLEAR(team->early);
    return PGAS_OK;
}

/* Through Python, which has the lock that keeps the team's collectives in order. */
static int hand_over_round(request_t *request) {
    PyObject *team = Py_NewRef(request_owner(request));
    PyObject *none = PyObject_CallMethod(team, "_hand_over", NULL);
    Py_DECREF(team);
    Py_XDECREF(none);
    return none == NULL ? -1 : 0;
}

static const early_ops_t round_ops = {poll_round, hand_over_round};

static bool is_idle(const team_t *team) {
    return team->core != NULL && team->early == NULL && !team->core->queued &&
           pgas_block_state(team->core->block) == PGAS_OK;
}

static PyObject *begin(const door_t *door, const call_t *call, const char *message, int64_t nbytes,
                       int op, bool real) {
    if (!PyObject_TypeCheck(call->args[0], &TeamBaseType)) return NULL;
    team_t *team = (team_t *)call->args[0];
    /* Made first, since allocating may collect garbage and so let another thread in. */
    request_t *request = request_early(&round_ops, door, call);
    if (request == NULL || !is_idle(team)) {
        Py_XDECREF(request);
        return NULL;
    }
    request->early.reduction.op = op;
    request->early.reduction.real = real;
    team->early = (request_t *)Py_NewRef((PyObject *)request);
    pgas_team_post(team->core, message, nbytes);
    return (PyObject *)request;
}

static bool needs_quiet(PyObject *self) {
    const pgas_team_t *core = PyObject_TypeCheck(self, &TeamBaseType) ? ((team_t *)self)->core : NULL;
    return core != NULL && core->block->node->net != NULL;
}

/* The format is that of Call in _collectives/calls.py. */
static PyObject *meet(const door_t *door, const call_t *call) {
    if (call->n_positional != 1 || call->keywords != NULL) return NULL;
    if (strcmp(door->spec->method, "barrier") == 0 && needs_quiet(call->args[0])) return NULL;
    char message[16];
    char *end = stpcpy(stpcpy(message, door->spec->method), "|||\n");
    return begin(door, call, message, end - message, NO_REDUCTION, false);
}

static PyObject *reduce(const door_t *door, const call_t *call) {
    enum { SELF, VALUE, OP, ROOT, OUT };
    PyObject *given[MAX_PARAMETERS];
    if (!door_bind(door, call, given) || given[VALUE] == NULL || !is_omitted(given[ROOT]) ||
        !is_omitted(given[OUT]))
        return NULL;
    int op = given[OP] == NULL ? SUM : door_find_word(given[OP], reductions);
    bool real = PyFloat_CheckExact(given[VALUE]);
    uint64_t bits;
    if (op < 0 || (real ? op >= AND : !PyLong_CheckExact(given[VALUE])) ||
        !scalar_to_bits(given[VALUE], (pgas_type_t){real ? 'f' : 'i', 8}, &bits))
        return NULL;

    char message[48];
    char *end = stpcpy(stpcpy(message, "reduce|op="), reductions[op]);
    end = stpcpy(end, real ? "|float|\n" : "|int|\n");
    pgas_bits_store(end, 8, bits);
    return begin(door, call, message, end + 8 - message, op, real);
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
