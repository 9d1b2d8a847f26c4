/* Requests whose steps are Python: the collectives, leaving the job, and what --chaos holds.
 *
 * Each has a Source, as pgas/_runtime/progress.py describes it, which is stepped behind the shield
 * and settles its requests itself.
 */
#include "request.h"

static const request_kind_t source_kind = {.runs_python = true};

static pgas_status_t poll(pgas_operation_t *operation, bool spin) {
    PyObject *is_busy =
        call_shielded(request_of(operation)->kept[0], "advance", "(O)", spin ? Py_True : Py_False);
    progress.is_busy |= is_busy == Py_True;
    Py_XDECREF(is_busy);
    return PGAS_PENDING;
}

/* One that is behind others in its source's queue is of no interest until it runs. */
static void subscribe_if_running(pgas_operation_t *operation) {
    if (request_of(operation)->is_running) pgas_wake_on_every_turn(operation);
}

static void source_adopt(request_t *request, PyObject *source, uint64_t topics, bool is_queued) {
    static const pgas_operation_kind_t alone = {.poll = poll, pgas_wake_on_every_turn},
                                       queued = {.poll = poll, subscribe_if_running};
    request->kind = &source_kind, request->operation.kind = is_queued ? &queued : &alone;
    if (!request->is_parked)
        request->operation.node = progress.node, request->operation.topics = topics;
    Py_XSETREF(request->kept[0], Py_NewRef(source));
}

PyObject *source_of(const request_t *request) {
    return request->kind == &source_kind ? request->kept[0] : NULL;
}

static PyObject *pending(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source, *name, *existing = Py_None;
    unsigned long long topics;
    int is_queued;
    if (!PyArg_ParseTuple(args, "OUKp|O", &source, &name, &topics, &is_queued, &existing))
        return NULL;
    request_t *request = Py_IS_TYPE(existing, &RequestType) ? NEW_REF((request_t *)existing)
                                                            : request_pending(&source_kind, name);
    if (request && is_pending(request)) source_adopt(request, source, topics, is_queued);
    return (PyObject *)request;
}

static PyObject *settle(PyObject *Py_UNUSED(module), PyObject *args) {
    request_t *request;
    PyObject *outcome;
    int has_failed;
    if (!PyArg_ParseTuple(args, "O!Op", &RequestType, &request, &outcome, &has_failed)) return NULL;
    progress.is_busy |=
        is_pending(request) && request->is_running; /* another may be waiting for it */
    request_settle(request, has_failed ? REQUEST_FAILED : REQUEST_FINISHED, Py_NewRef(outcome));
    Py_RETURN_NONE;
}

PyMethodDef source_functions[] = {
    {"pending", pending, METH_VARARGS, NULL},
    {"settle", settle, METH_VARARGS, NULL},
    {0},
};
