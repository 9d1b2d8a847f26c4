/* What the doors do only in a job of several nodes: transfers that are left under way, and
 * collectives of several steps. Both need a little help from Python, through `hooks`. */
#include "door.h"

#include "../core/element.h"
#include "scalar.h"

enum { BETWEEN_TIDYINGS = 64, LARGE = 1 << 16 };

/* See Flights and Progress. */
static struct {
    PyObject *flights;  /* the Python path's transfers that still use arrays */
    PyObject *borrowed; /* the doors': (pe, sequence number, array), by a serial number */
    PyObject *releases;
    PyObject *tidy, *follow;
    PyObject *early_teams, *loops, *running_loop;
} hooks;

static PyObject *set_hooks(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_ParseTuple(args, "O!O!O!OOO!O!O", &PyDict_Type, &hooks.flights, &PyDict_Type,
                          &hooks.borrowed, &PySet_Type, &hooks.releases, &hooks.tidy, &hooks.follow,
                          &PySet_Type, &hooks.early_teams, &PyDict_Type, &hooks.loops,
                          &hooks.running_loop))
        return NULL;
    Py_INCREF(args); /* for as long as the network lasts, which is the life of the process */
    Py_RETURN_NONE;
}

PyMethodDef network_functions[] = {{"set_network_hooks", set_hooks, METH_VARARGS, NULL}, {0}};

/* ---- Transfers ---- */

static bool has_room_to_borrow(int64_t nbytes) {
    Py_ssize_t count = PyDict_GET_SIZE(hooks.borrowed);
    if (count == 0 || (nbytes < LARGE && count % BETWEEN_TIDYINGS != 0)) return true;
    PyObject *none = PyObject_CallFunction(hooks.tidy, "L", (long long)nbytes);
    Py_XDECREF(none);
    return none != NULL;
}

static bool borrow(remote_t *sent, PyObject *array) {
    static long long serial;
    sent->serial = ++serial;
    PyObject *key = PyLong_FromLongLong(serial);
    PyObject *entry = Py_BuildValue("iKO", sent->pe, (unsigned long long)sent->sequence, array);
    bool kept = key && entry && PyDict_SetItem(hooks.borrowed, key, entry) == 0;
    if (!kept) Py_XINCREF(array); /* a leak is better than a write to freed memory */
    Py_XDECREF(key);
    Py_XDECREF(entry);
    return kept;
}

bool remote_send(const pgas_allocation_t *allocation, int64_t pe, const pgas_transfer_t *transfer,
                 PyObject *array, bool more_follows, remote_t *sent) {
    if (!pgas_net_is_one_request(transfer->type.size) ||
        (array && !has_room_to_borrow(transfer->type.size)))
        return false;
    *sent = (remote_t){.net = allocation->node->net};
    pgas_sending_t sending = {.more_follows = more_follows, .sequences = &sent->sequence};
    if (pgas_net_transfer(allocation, pe, transfer, &sending) != PGAS_OK) return false;
    sent->pe = sending.pe;
    return !sending.borrows || borrow(sent, array);
}

enum { NAME, PE, SEQUENCE, RESULT, IS_SCALAR, N_FOLLOW_ARGUMENTS };

static pgas_status_t poll_transfer(request_t *request, bool spin, PyObject **result) {
    const remote_t *sent = &request->early.remote;
    pgas_status_t status = pgas_net_poll_sequence(sent->net, sent->pe, sent->sequence, spin);
    if (status != PGAS_OK) return status;
    PyObject *fetched = request_argument(request, RESULT);
    if (request_argument(request, IS_SCALAR) == Py_True) {
        PyArrayObject *array = (PyArrayObject *)fetched;
        pgas_type_t type = {PyArray_DESCR(array)->kind, PyArray_ITEMSIZE(array)};
        *result = scalar_from_bits(type, pgas_bits_load(PyArray_DATA(array), type.size));
    } else {
        *result = Py_NewRef(fetched);
    }
    PyObject *key = sent->serial && *result ? PyLong_FromLongLong(sent->serial) : NULL;
    if (key && PyDict_DelItem(hooks.borrowed, key) < 0) PyErr_Clear(); /* a sweep was quicker */
    Py_XDECREF(key);
    return PGAS_OK;
}

static const early_ops_t transfer_ops = {poll_transfer, request_forward};

PyObject *remote_request(const door_t *door, const remote_t *sent, PyObject *result,
                         bool is_scalar) {
    PyObject *args[N_FOLLOW_ARGUMENTS] = {[NAME] = door->name,
                                          [PE] = PyLong_FromLong(sent->pe),
                                          [SEQUENCE] = PyLong_FromUnsignedLongLong(sent->sequence),
                                          [RESULT] = result,
                                          [IS_SCALAR] = is_scalar ? Py_True : Py_False};
    call_t call = {args, N_FOLLOW_ARGUMENTS, NULL};
    request_t *request =
        args[PE] && args[SEQUENCE] ? request_early(&transfer_ops, hooks.follow, &call) : NULL;
    if (request != NULL) request->early.remote = *sent;
    Py_XDECREF(args[PE]);
    Py_XDECREF(args[SEQUENCE]);
    return (PyObject *)request;
}

/* ---- Collectives ---- */

bool remote_is_quiet(pgas_net_t *net) {
    return PyDict_GET_SIZE(hooks.flights) + PyDict_GET_SIZE(hooks.borrowed) == 0 &&
           PySet_GET_SIZE(hooks.releases) == 0 &&
           pgas_net_unfinished(net, PGAS_FOR_BARRIER, NULL, 0) == 0;
}

bool remote_can_remind(void) {
    PyObject *loop = PyObject_CallNoArgs(hooks.running_loop);
    bool listens = loop == Py_None || (loop && PyDict_Contains(hooks.loops, loop) == 1);
    Py_XDECREF(loop);
    return listens;
}

bool remote_remind(pgas_net_t *net, PyObject *team, bool has_early) {
    int status = (has_early ? PySet_Add : PySet_Discard)(hooks.early_teams, team);
    pgas_net_remind(net, PySet_GET_SIZE(hooks.early_teams) > 0);
    return status >= 0;
}
