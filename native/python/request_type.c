/* Request as Python sees it: a coroutine object that keeps no state for its awaiters.
 *
 * Each send looks at the operation afresh and, if it is pending, yields a new future. That is
 * what lets any number of tasks await one request, any number of times, and cancel freely.
 */
#include "request.h"

#include <time.h>

static PyObject *outcome_of(request_t *settled) {
    if (settled->state == REQUEST_FINISHED) return Py_NewRef(settled->subject);
    settled->raised = true;
    PyErr_SetObject((PyObject *)Py_TYPE(settled->subject), settled->subject);
    return NULL;
}

/* Calls a method of Source, in _progress.py. Settling the request drops its own reference. */
static PyObject *ask_source(request_t *pending, const char *method, PyObject *argument) {
    PyObject *source = Py_NewRef(pending->subject);
    PyObject *answer = PyObject_CallMethod(source, method, "OO", pending, argument);
    Py_DECREF(source);
    return answer;
}

/* ---- Tracing ---- */

static PyObject *request_wait_hook; /* Recorder.begin_wait; NULL unless the job is traced */

static PyObject *request_set_wait_hook(PyObject *Py_UNUSED(none), PyObject *hook) {
    Py_XSETREF(request_wait_hook, Py_NewRef(hook));
    Py_RETURN_NONE;
}

static const char *state_name(const request_t *request) {
    if (request->state == REQUEST_FORWARDED) request = (request_t *)request->subject;
    return request->state == REQUEST_FINISHED ? "finished"
           : request->state == REQUEST_FAILED ? "failed"
                                              : "pending";
}

/* Unlike `done`, it advances nothing. */
static PyObject *request_state(PyObject *self, PyObject *Py_UNUSED(args)) {
    return PyUnicode_FromString(state_name((request_t *)self));
}

/* Steals `end`, which the wait hook gave as the wait began, and calls it with the future on which
 * the wait goes on, or None. The wait's own result or error stands, unless a signal handler raises.
 */
static void end_traced_wait(PyObject *end, PyObject *future, PyObject **result) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *none = PyObject_CallOneArg(end, future);
    Py_DECREF(end);
    if (none != NULL) {
        Py_DECREF(none);
        PyErr_Restore(type, error, traceback);
        return;
    }
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    Py_CLEAR(*result);
}

/* ---- Awaiting ---- */

/* The coarse clock costs a few nanoseconds to read, and ticks every few milliseconds. */
static bool has_ticked(long *last_tick) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    bool ticked = now.tv_nsec != *last_tick;
    *last_tick = now.tv_nsec;
    return ticked;
}

/* The turn is decided here, once for each `await`. Deciding in send would find the clock ticked
 * again after every slow turn, and never finish. */
static PyObject *request_await(PyObject *self) {
    request_t *request = (request_t *)self;
    request->awaited = true;
    static long last_turn;
    request->owes_turn = has_ticked(&last_turn);
    return Py_NewRef(self);
}

static PySendResult send_unfinished(request_t *request, PyObject **result) {
    /* A request that is handed over just now has had its spin. */
    PyObject *spin = request->state == REQUEST_EARLY ? Py_False : Py_True;
    *result = NULL;
    request = request_resolve(request, true);
    if (request == NULL) return PYGEN_ERROR;
    if (request->state == REQUEST_PENDING) {
        *result = ask_source(request, "suspend", spin);
        if (*result != Py_None) return *result != NULL ? PYGEN_NEXT : PYGEN_ERROR;
        if (request->state == REQUEST_PENDING) return PYGEN_NEXT;
        Py_DECREF(Py_None);
    }
    *result = outcome_of(request);
    return *result != NULL ? PYGEN_RETURN : PYGEN_ERROR;
}

static PySendResult send_traced(request_t *request, PyObject **result) {
    *result = NULL;
    PyObject *end = PyObject_CallOneArg(request_wait_hook, (PyObject *)request);
    if (end == NULL) return PYGEN_ERROR;
    PySendResult sent = send_unfinished(request, result);
    end_traced_wait(end, sent == PYGEN_NEXT ? *result : Py_None, result);
    return *result != NULL ? sent : PYGEN_ERROR;
}

static PySendResult request_am_send(PyObject *self, PyObject *Py_UNUSED(value), PyObject **result) {
    request_t *request = (request_t *)self;
    if (request->owes_turn) {
        request->owes_turn = false;
        *result = Py_NewRef(Py_None);
        return PYGEN_NEXT;
    }
    if (request->state == REQUEST_FINISHED) {
        *result = Py_NewRef(request->subject);
        return PYGEN_RETURN;
    }
    return request_wait_hook ? send_traced(request, result) : send_unfinished(request, result);
}

/* Steals the result. */
static void raise_stop_iteration(PyObject *result) {
#if PY_VERSION_HEX >= 0x030C0000
    /* From 3.12 on, every `await` comes this way, and a new exception would double its cost. Only
     * numbers go into the one that is reused, since it keeps its last value alive. */
    static PyObject *reused;
    if (PyLong_CheckExact(result) || PyFloat_CheckExact(result)) {
        if (reused == NULL || Py_REFCNT(reused) > 1 ||
            ((PyBaseExceptionObject *)reused)->traceback != NULL)
            Py_XSETREF(reused, PyObject_CallNoArgs(PyExc_StopIteration));
        if (reused != NULL) {
            Py_XSETREF(((PyStopIterationObject *)reused)->value, result);
            PyErr_SetRaisedException(Py_NewRef(reused));
            return;
        }
        Py_DECREF(result);
        return;
    }
#endif
    PyObject *stop = PyObject_CallOneArg(PyExc_StopIteration, result);
    if (stop != NULL) PyErr_SetObject(PyExc_StopIteration, stop);
    Py_XDECREF(stop);
    Py_DECREF(result);
}

static PyObject *request_send(PyObject *self, PyObject *value) {
    PyObject *result;
    if (request_am_send(self, value, &result) != PYGEN_RETURN) return result;
    raise_stop_iteration(result);
    return NULL;
}

static PyObject *request_next(PyObject *self) {
    PyObject *result;
    if (request_am_send(self, Py_None, &result) != PYGEN_RETURN) return result;
    if (result == Py_None)
        Py_DECREF(result); /* an iterator may end with no exception at all */
    else
        raise_stop_iteration(result);
    return NULL;
}

/* The exception is for one awaiter; the operation goes on. */
static PyObject *request_throw(PyObject *Py_UNUSED(self), PyObject *args) {
    PyObject *thrown, *value = NULL, *traceback = NULL;
    if (!PyArg_UnpackTuple(args, "throw", 1, 3, &thrown, &value, &traceback)) return NULL;
    if (PyExceptionInstance_Check(thrown))
        PyErr_SetObject((PyObject *)Py_TYPE(thrown), thrown);
    else if (PyExceptionClass_Check(thrown))
        PyErr_SetObject(thrown, value);
    else
        PyErr_SetString(PyExc_TypeError, "exceptions must derive from BaseException");
    return NULL;
}

static PyObject *request_close(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(args)) {
    Py_RETURN_NONE;
}

/* ---- Without a loop ---- */

/* A thread that polls with requests that finish by themselves must still advance the others. */
static bool advance_the_others(void) {
    static long last_time;
    if (request_progress_hook == NULL || !has_ticked(&last_time)) return true;
    PyObject *none = PyObject_CallNoArgs(request_progress_hook);
    Py_XDECREF(none);
    return none != NULL;
}

static PyObject *request_done(PyObject *self, PyObject *Py_UNUSED(args)) {
    if (!advance_the_others()) return NULL;
    request_t *request = request_resolve((request_t *)self, false);
    if (request == NULL) return NULL;
    if (request->state == REQUEST_PENDING) {
        PyObject *none = ask_source(request, "poll", Py_False);
        if (none == NULL) return NULL;
        Py_DECREF(none);
    }
    return PyBool_FromLong(request->state != REQUEST_PENDING);
}

static inline PyObject *block_on(request_t *request, double seconds) {
    request = request_resolve(request, seconds > 0);
    if (request == NULL || !advance_the_others()) return NULL;
    while (request->state == REQUEST_PENDING) {
        PyObject *limit = PyFloat_FromDouble(seconds);
        PyObject *none = limit ? ask_source(request, "wait", limit) : NULL;
        Py_XDECREF(limit);
        if (none == NULL) return NULL;
        Py_DECREF(none);
    }
    return outcome_of(request);
}

static PyObject *request_wait(PyObject *self, PyObject *args, PyObject *kwargs) {
    static char *names[] = {"timeout", NULL};
    PyObject *timeout = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|O:wait", names, &timeout)) return NULL;
    double seconds = timeout == Py_None ? INFINITY : PyFloat_AsDouble(timeout);
    if (isnan(seconds) || (seconds == -1 && PyErr_Occurred())) {
        PyErr_Clear();
        return PyErr_Format(PyExc_TypeError, "wait: timeout must be a number of seconds, or None");
    }
    request_t *request = (request_t *)self;
    if (request->state == REQUEST_FINISHED || request_wait_hook == NULL)
        return block_on(request, seconds);
    PyObject *end = PyObject_CallOneArg(request_wait_hook, self);
    if (end == NULL) return NULL;
    PyObject *result = block_on(request, seconds);
    end_traced_wait(end, Py_None, &result);
    return result;
}

/* ---- Catching a forgotten await ---- */

static PyObject *refuse(const char *use) {
    return PyErr_Format(PyExc_TypeError,
                        "a pgas Request cannot be %s; is an `await` missing? "
                        "`await request` or `request.wait()` gives its result",
                        use);
}

/* From CPython 3.12 on, the repr of a task tests its coroutine for truth. */
static bool is_called_by_task_repr(void) {
    PyObject *globals = PyEval_GetGlobals();
    PyObject *module = globals ? PyDict_GetItemString(globals, "__name__") : NULL;
    return module && door_find_word(module, (const char *[]){"asyncio.base_tasks", NULL}) == 0;
}

static int request_bool(PyObject *Py_UNUSED(self)) {
    if (is_called_by_task_repr()) return 1;
    refuse("true or false");
    return -1;
}

static PyObject *request_compare(PyObject *Py_UNUSED(self), PyObject *other, int Py_UNUSED(op)) {
    if (PyNumber_Check(other)) return refuse("compared with a number");
    Py_RETURN_NOTIMPLEMENTED;
}

static PyObject *request_iter(PyObject *self) {
    return ((request_t *)self)->awaited ? Py_NewRef(self) : refuse("iterated or unpacked");
}

static PyObject *request_array(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(args),
                               PyObject *Py_UNUSED(kwargs)) {
    return refuse("used as an array");
}

/* ---- The type ---- */

static Py_hash_t request_hash(PyObject *self) { return PyBaseObject_Type.tp_hash(self); }

static PyObject *request_repr(PyObject *self) {
    return PyUnicode_FromFormat("<pgas.Request, %s>", state_name((request_t *)self));
}

static int request_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((request_t *)self)->subject);
    return 0;
}

static int request_clear(PyObject *self) {
    request_become((request_t *)self, REQUEST_FINISHED, Py_NewRef(Py_None));
    return 0;
}

#define WITH_KEYWORDS(function)                                                                    \
    (PyCFunction)(void (*)(void))(function), METH_VARARGS | METH_KEYWORDS

static PyMethodDef request_methods[] = {
    {"done", request_done, METH_NOARGS,
     "done($self, /)\n--\n\nAdvance the operation, and say whether it is complete or has failed."},
    {"wait", WITH_KEYWORDS(request_wait),
     "wait($self, /, timeout=None)\n--\n\nBlock this thread, and give the result.\n\n"
     "After `timeout` seconds it raises TimeoutError, and the operation goes on."},
    {"send", request_send, METH_O, NULL},
    {"throw", request_throw, METH_VARARGS, NULL},
    {"close", request_close, METH_NOARGS, NULL},
    {"_state", request_state, METH_NOARGS, NULL},
    {"_set_wait_hook", request_set_wait_hook, METH_O | METH_STATIC, NULL},
    {"__array__", WITH_KEYWORDS(request_array), NULL},
    {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL},
    {0},
};

PyTypeObject RequestType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "pgas.Request",
    .tp_doc = "An operation that has been started. Awaiting it gives the result.\n\n"
              "Any number of tasks may await it, any number of times. Cancelling an await ends\n"
              "that wait, not the operation.",
    .tp_basicsize = sizeof(request_t),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = request_dealloc,
    .tp_traverse = request_traverse,
    .tp_clear = request_clear,
    .tp_weaklistoffset = offsetof(request_t, weakrefs),
    .tp_as_async = &(PyAsyncMethods){.am_await = request_await, .am_send = request_am_send},
    .tp_as_number = &(PyNumberMethods){.nb_bool = request_bool},
    .tp_iter = request_iter,
    .tp_iternext = request_next,
    .tp_richcompare = request_compare,
    .tp_hash = request_hash,
    .tp_repr = request_repr,
    .tp_methods = request_methods,
};
