/* The life of a Request: how one is made, advanced and settled. request_type.c gives it the
 * methods that Python sees. */
#include "request.h"

/* Most requests die before the next is made, so one spare saves nearly every allocation. */
static request_t *spare;

static request_t *request_new(request_state_t state, PyObject *subject) {
    if (subject == NULL) return NULL;
    request_t *request = spare;
    spare = NULL;
    if (request != NULL)
        PyObject_Init((PyObject *)request, &RequestType);
    else
        request = PyObject_GC_New(request_t, &RequestType);
    if (request == NULL) {
        Py_DECREF(subject);
        return NULL;
    }
    request->state = state;
    request->subject = subject;
    request->weakrefs = NULL;
    request->awaited = request->owes_turn = request->raised = false;
    /* A number or an ndarray cannot be part of a cycle that the collector could see. */
    request->tracked = PyType_IS_GC(Py_TYPE(subject));
    if (request->tracked) PyObject_GC_Track(request);
    return request;
}

void request_dealloc(PyObject *self) {
    request_t *request = (request_t *)self;
    if (request->tracked) PyObject_GC_UnTrack(self);
    if (request->weakrefs != NULL) PyObject_ClearWeakRefs(self);
    Py_DECREF(request->subject);
    if (spare == NULL)
        spare = request;
    else
        PyObject_GC_Del(self);
}

void request_become(request_t *request, request_state_t state, PyObject *subject) {
    request->state = state;
    Py_SETREF(request->subject, subject);
}

PyObject *request_finished(PyObject *result) {
    return (PyObject *)request_new(REQUEST_FINISHED, result);
}

/* ---- Requests that a door begins ---- */

enum { SAVED_METHOD, SAVED_KEYWORDS, SAVED_ARGS };

request_t *request_early(const early_ops_t *ops, PyObject *python_path, const call_t *call) {
    Py_ssize_t n_args =
        call->n_positional + (call->keywords ? PyTuple_GET_SIZE(call->keywords) : 0);
    PyObject *saved = PyTuple_New(SAVED_ARGS + n_args);
    if (saved == NULL) return NULL;
    PyTuple_SET_ITEM(saved, SAVED_METHOD, Py_NewRef(python_path));
    PyTuple_SET_ITEM(saved, SAVED_KEYWORDS, Py_NewRef(call->keywords ? call->keywords : Py_None));
    for (Py_ssize_t i = 0; i < n_args; i++)
        PyTuple_SET_ITEM(saved, SAVED_ARGS + i, Py_NewRef(call->args[i]));
    request_t *request = request_new(REQUEST_EARLY, saved);
    if (request != NULL) request->early_ops = ops;
    return request;
}

PyObject *request_argument(const request_t *request, int position) {
    return PyTuple_GET_ITEM(request->subject, SAVED_ARGS + position);
}

static PyObject *take_exception(void) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

int request_forward(request_t *request) {
    PyObject *saved = Py_NewRef(request->subject);
    PyObject **items = PySequence_Fast_ITEMS(saved);
    PyObject *keywords = items[SAVED_KEYWORDS] == Py_None ? NULL : items[SAVED_KEYWORDS];
    Py_ssize_t n_positional =
        PyTuple_GET_SIZE(saved) - SAVED_ARGS - (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    PyObject *outcome = PyObject_Vectorcall(items[SAVED_METHOD], &items[SAVED_ARGS],
                                            (size_t)n_positional, keywords);
    Py_DECREF(saved);

    request_state_t state = outcome != NULL ? REQUEST_FORWARDED : REQUEST_FAILED;
    if (outcome == NULL) outcome = take_exception();
    /* KeyboardInterrupt and its kin are for the caller as well. */
    bool interrupted =
        state == REQUEST_FAILED && !PyErr_GivenExceptionMatches(outcome, PyExc_Exception);
    if (interrupted) PyErr_SetObject((PyObject *)Py_TYPE(outcome), outcome);
    /* Another thread may have forwarded or finished the same wait meanwhile. */
    if (request->state == REQUEST_EARLY)
        request_become(request, state, outcome);
    else
        Py_DECREF(outcome);
    return interrupted ? -1 : 0;
}

request_t *request_resolve(request_t *request, bool spin) {
    if (request->state == REQUEST_EARLY) {
        PyObject *result = NULL;
        if (request->early_ops->poll(request, spin, &result) == PGAS_OK && result != NULL)
            request_become(request, REQUEST_FINISHED, result);
        else if (PyErr_Occurred() || request->early_ops->hand_over(request) < 0)
            return NULL;
    }
    if (request->state == REQUEST_EARLY) {
        PyErr_SetString(PyExc_RuntimeError, "a signal handler cannot wait for this request");
        return NULL;
    }
    return request->state == REQUEST_FORWARDED ? (request_t *)request->subject : request;
}

/* ---- For the Python path ---- */

static request_t *as_request(PyObject *object) {
    if (Py_IS_TYPE(object, &RequestType)) return (request_t *)object;
    PyErr_SetString(PyExc_TypeError, "a Request is required");
    return NULL;
}

static PyObject *finished(PyObject *Py_UNUSED(module), PyObject *result) {
    return request_finished(Py_NewRef(result));
}

static PyObject *pending(PyObject *Py_UNUSED(module), PyObject *source) {
    return (PyObject *)request_new(REQUEST_PENDING, Py_NewRef(source));
}

static PyObject *settle(PyObject *Py_UNUSED(module), PyObject *args) {
    request_t *request;
    PyObject *outcome;
    int failed;
    if (!PyArg_ParseTuple(args, "O!Op", &RequestType, &request, &outcome, &failed)) return NULL;
    if (request->state == REQUEST_PENDING)
        request_become(request, failed ? REQUEST_FAILED : REQUEST_FINISHED, Py_NewRef(outcome));
    Py_RETURN_NONE;
}

static PyObject *is_pending(PyObject *Py_UNUSED(module), PyObject *object) {
    const request_t *request = as_request(object);
    return request ? PyBool_FromLong(request->state == REQUEST_PENDING) : NULL;
}

static PyObject *has_raised(PyObject *Py_UNUSED(module), PyObject *object) {
    const request_t *request = as_request(object);
    return request ? PyBool_FromLong(request->raised) : NULL;
}

static PyObject *source_of(PyObject *Py_UNUSED(module), PyObject *object) {
    const request_t *request = as_request(object);
    if (request == NULL) return NULL;
    if (request->state == REQUEST_FORWARDED) request = (request_t *)request->subject;
    return Py_NewRef(request->state == REQUEST_PENDING ? request->subject : Py_None);
}

PyObject *request_progress_hook;

static PyObject *set_progress_hook(PyObject *Py_UNUSED(module), PyObject *hook) {
    Py_XSETREF(request_progress_hook, Py_NewRef(hook));
    Py_RETURN_NONE;
}

PyMethodDef request_functions[] = {
    {"set_progress_hook", set_progress_hook, METH_O, NULL},
    {"source_of", source_of, METH_O, NULL},
    {"finished", finished, METH_O, NULL},
    {"pending", pending, METH_O, NULL},
    {"settle", settle, METH_VARARGS, NULL},
    {"is_pending", is_pending, METH_O, NULL},
    {"has_raised", has_raised, METH_O, NULL},
    {0},
};
