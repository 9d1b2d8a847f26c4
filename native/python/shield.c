/* Keeping signal handlers out of the runtime's own Python.
 *
 * A handler may raise between any two bytecodes, and a generator that it hits is over for good. So
 * while the main thread runs such code, each handler is replaced by one that only takes a note. The
 * real ones then run as a pending call, where Python would have run them had all of it been C.
 * Blocking the signals would not do, since any other thread may take them for this one.
 */
#include "binder.h"
#include "kernel/hooks.h"

#include <signal.h>

static struct {
    unsigned long main_thread;
    PyObject *get_handler, *set_handler, *take_note, *numbers[NSIG];
    int depth;
    PyObject *handlers[NSIG]; /* that have been replaced */
    struct sigaction actions[NSIG];
    bool is_noted[NSIG], has_notes, is_scheduled;
    PyObject *raised; /* by handlers that ran where nothing could fail */
} shield;

static int deliver(void *unused);

bool is_main_thread(void) { return PyThread_get_thread_ident() == shield.main_thread; }

static void schedule(void) {
    if (shield.has_notes && !shield.is_scheduled)
        shield.is_scheduled = Py_AddPendingCall(deliver, NULL) == 0;
}

static bool run_handler(int number) {
    PyObject *handler = PyObject_CallOneArg(shield.get_handler, shield.numbers[number]);
    PyObject *frame = (PyObject *)PyEval_GetFrame();
    bool has_run =
        handler && (!PyCallable_Check(handler) ||
                    discard(PyObject_CallFunctionObjArgs(handler, shield.numbers[number],
                                                         frame ? frame : Py_None, NULL)));
    Py_XDECREF(handler);
    return has_run;
}

static bool deliver_notes(void) {
    if (PyList_GET_SIZE(shield.raised) > 0) {
        PyObject *exception = Py_NewRef(PyList_GET_ITEM(shield.raised, 0));
        PySequence_DelItem(shield.raised, 0);
        return raise_exception(exception);
    }
    for (int number = 1; number < NSIG; number++) {
        if (!shield.is_noted[number]) continue;
        shield.is_noted[number] = false;
        if (!run_handler(number)) return false;
    }
    return true;
}

static int deliver(void *Py_UNUSED(unused)) {
    shield.is_scheduled = false;
    if (shield.depth > 0) return 0; /* lowering it schedules this again */
    shield.has_notes = false;
    if (deliver_notes()) return 0;
    shield.has_notes = true; /* there may be more */
    schedule();
    return -1;
}

static PyObject *take_note(PyObject *Py_UNUSED(none), PyObject *args) {
    int number;
    PyObject *frame;
    if (!PyArg_ParseTuple(args, "iO", &number, &frame)) return NULL;
    if (number > 0 && number < NSIG) shield.is_noted[number] = shield.has_notes = true;
    Py_RETURN_NONE;
}

void defer_exception(void) {
    PyObject *exception = take_exception();
    if (!is_main_thread() || PyList_Append(shield.raised, exception) < 0) {
        raise_exception(Py_NewRef(exception));
        PyErr_WriteUnraisable(NULL);
    }
    Py_DECREF(exception);
    shield.has_notes |= is_main_thread();
    schedule();
}

/* signal.signal first runs the handlers that are due, and gives up if one raises. */
static void set_handler(int number, PyObject *handler) {
    enum { MOST_ATTEMPTS = 100 };
    for (int i = 0; i < MOST_ATTEMPTS; i++) {
        if (discard(PyObject_CallFunctionObjArgs(shield.set_handler, shield.numbers[number],
                                                 handler, NULL)))
            return;
        defer_exception();
    }
}

static void replace_handlers(void) {
    for (int number = 1; number < NSIG; number++) {
        PyObject *handler = PyObject_CallOneArg(shield.get_handler, shield.numbers[number]);
        if (handler && PyCallable_Check(handler)) {
            shield.handlers[number] = Py_NewRef(handler);
            sigaction(number, NULL, &shield.actions[number]);
            set_handler(number, shield.take_note);
        }
        if (!discard(handler)) PyErr_Clear();
    }
}

/* signal.signal also resets the flags, and whatever C code has put in front of Python's handler. */
static void restore_handlers(void) {
    for (int number = 1; number < NSIG; number++) {
        if (shield.handlers[number] == NULL) continue;
        PyObject *current = PyObject_CallOneArg(shield.get_handler, shield.numbers[number]);
        if (current == shield.take_note) { /* else the program has set another meanwhile */
            set_handler(number, shield.handlers[number]);
            sigaction(number, &shield.actions[number], NULL);
        }
        if (!discard(current)) PyErr_Clear();
        Py_CLEAR(shield.handlers[number]);
    }
}

static void aside_from_exception(void (*action)(void)) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    action();
    PyErr_Restore(type, value, traceback);
}

void shield_raise(void) {
    if (is_main_thread() && shield.depth++ == 0) aside_from_exception(replace_handlers);
}

void shield_lower(void) {
    if (!is_main_thread()) return;
    if (shield.depth == 1) aside_from_exception(restore_handlers);
    if (--shield.depth == 0) schedule();
}

PyObject *call_shielded(PyObject *object, const char *method, const char *format, ...) {
    va_list facts;
    va_start(facts, format);
    PyObject *args = Py_VaBuildValue(format, facts);
    va_end(facts);
    if (args == NULL) return NULL;
    Py_INCREF(object);
    shield_raise();
    PyObject *function = PyObject_GetAttrString(object, method);
    PyObject *result = function ? PyObject_Call(function, args, NULL) : NULL;
    Py_XDECREF(function);
    Py_DECREF(args);
    Py_DECREF(object);
    shield_lower();
    return result;
}

/* The functions of `signal` itself are Python, and make an enum of each result. */
bool shield_prepare(void) {
    static PyMethodDef definition = {"take_note", take_note, METH_VARARGS, NULL};
    PyObject *signal = PyImport_ImportModule("_signal"),
             *threading = signal ? PyImport_ImportModule("threading") : NULL;
    PyObject *main_thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *ident = main_thread ? PyObject_GetAttrString(main_thread, "ident") : NULL;
    if (ident) {
        shield.main_thread = PyLong_AsUnsignedLong(ident);
        shield.get_handler = PyObject_GetAttrString(signal, "getsignal");
        shield.set_handler = PyObject_GetAttrString(signal, "signal");
        shield.take_note = PyCFunction_New(&definition, NULL);
        shield.raised = PyList_New(0);
        for (int number = 1; number < NSIG; number++)
            shield.numbers[number] = PyLong_FromLong(number);
    }
    Py_XDECREF(signal);
    Py_XDECREF(threading);
    Py_XDECREF(main_thread);
    Py_XDECREF(ident);
    return !PyErr_Occurred();
}
