/* Warning of a request that had to be awaited and never was, under --chaos and -X dev.
 *
 * Such a request gets a *reminder* of its call, which it gives back as it dies.
 */
#include "diagnosis.h"

bool reminds_to_await;
static PyObject *warn; /* pgas._tools.unawaited.warn */

static bool is_among(PyObject *word, const char *const *words) {
    return find_word(word, words) >= 0;
}

static bool has_out(const call_t *call) {
    PyObject *parameters = call->method->parameters;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(parameters); i++)
        if (is_among(PyTuple_GET_ITEM(parameters, i), (const char *[]){"out", NULL}))
            return !is_omitted(call->given[i]);
    return false;
}

/* Other calls are made for an effect that they have anyway, and that a later call completes. */
static bool needs_await(const call_t *call) {
    const method_t *method = call->method;
    PyObject *name = method->operation;
    if (method->spec && method->spec->block) return false;
    if (is_among(name, (const char *[]){"get", "atomic_fetch", NULL})) return !has_out(call);
    if (is_among(name, (const char *[]){"free", NULL})) return false;
    return is_among(method->category, (const char *[]){"collective", "condition", NULL}) ||
           is_among(name, (const char *[]){"quiet", NULL});
}

void reminder_attach(const call_t *call, PyObject *result) {
    if (!Py_IS_TYPE(result, &RequestType) || !needs_await(call)) return;
    request_t *request = (request_t *)result;
    PyFrameObject *frame = PyEval_GetFrame();
    if (frame == NULL) return;
    request->is_heeded = false;
    Py_XSETREF(request->reminder,
               Py_BuildValue("ONiN", call->method->name, PyFrame_GetCode(frame),
                             PyFrame_GetLineNumber(frame), PyFrame_GetGlobals(frame)));
    if (request->reminder == NULL) PyErr_Clear(); /* the call itself stands */
}

void reminder_conclude(PyObject *reminder, bool was_heeded) {
    if (!was_heeded && Py_IsInitialized()) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        if (!discard(call_shielded(warn, "__call__", "O", reminder))) PyErr_WriteUnraisable(NULL);
        PyErr_Restore(type, value, traceback);
    }
    Py_DECREF(reminder);
}

static PyObject *remind_to_await(PyObject *Py_UNUSED(module), PyObject *function) {
    Py_XSETREF(warn, Py_NewRef(function));
    reminds_to_await = calls_are_watched = true;
    Py_RETURN_NONE;
}

PyMethodDef unawaited_functions[] = {
    {"remind_to_await", remind_to_await, METH_O, NULL},
    {0},
};
