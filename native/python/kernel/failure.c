/* How an exception gets out of a kernel, and how Ctrl-C gets in.
 *
 * A failed call keeps its exception here, and the kernel raises a stand-in. Numba's attempt to make
 * an instance of that raises the real one. Where the kernel returns to Python, it goes to the
 * caller. But where a part of a prange ends, Numba takes the GIL as the call did, to raise it, and
 * then drops it. There it is recorded.
 */
#include "kernel.h"

#include <signal.h>

_Atomic bool kernel_is_interrupted;

static _Thread_local struct {
    PyObject *failure;
    PyObject *dropped; /* which Numba has left set, in a thread that Python knows */
    int gil_depth;     /* of the call that failed */
    bool is_worker;    /* of Numba's: it has no Python frames, and runs no signal handlers */
} own;

static uint64_t n_dropped;
static int64_t n_leases_on_main_thread;

/* ---- Ctrl-C. Python's own C handler only sets a flag that takes the GIL to read. ---- */

static void (*next_handler)(int);

static void on_interrupt(int number) {
    if (__atomic_load_n(&n_leases_on_main_thread, __ATOMIC_RELAXED) > 0)
        kernel_is_interrupted = true;
    next_handler(number);
}

/* Each signal.signal() undoes it. It goes only before the first handler that it has found, since
 * any later one may itself call this one. */
static void chain_handler(void) {
    struct sigaction action;
    if (sigaction(SIGINT, NULL, &action) < 0 || action.sa_flags & SA_SIGINFO ||
        action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
        (next_handler && action.sa_handler != next_handler))
        return;
    next_handler = action.sa_handler, action.sa_handler = on_interrupt;
    sigaction(SIGINT, &action, NULL);
}

/* The main thread may be waiting for its workers, so they cannot wait for its verdict. */
static bool heed_in_worker(void) {
    return discard(PyObject_CallMethod(kernel_helpers, "interrupt_worker", NULL));
}

bool heed_interrupt(void) {
    if (!kernel_is_interrupted) return true;
    if (own.is_worker) return heed_in_worker();
    if (!is_main_thread()) return true;
    if (PyErr_CheckSignals() < 0 || !run_signal_handlers()) return false;
    kernel_is_interrupted = false;
    return true;
}

PyObject *kernel_wait(request_t *request) {
    const double between_looks = 0.05; /* seconds */
    if (!own.is_worker) return request_block(request, INFINITY);
    for (;;) {
        PyObject *result = request_block(request, between_looks);
        if (result || !PyErr_ExceptionMatches(PyExc_TimeoutError)) return result;
        PyErr_Clear();
        if (!is_pending(request)) return request_outcome(request);
        if (!heed_interrupt()) return NULL;
    }
}

/* ---- Exceptions ---- */

/* Each PyGILState_Ensure adds one. */
static int gil_depth(void) { return PyThreadState_Get()->gilstate_counter; }

/* Python would blame whatever it runs next. Only an interrupt cannot wait for a `quiet`. */
static void clear_dropped(void) {
    if (own.dropped == NULL) return;
    if (PyErr_Occurred() == (PyObject *)Py_TYPE(own.dropped)) PyErr_Clear();
    if (!PyErr_GivenExceptionMatches(own.dropped, PyExc_Exception) && is_main_thread()) {
        unraised_forget(own.dropped);
        raise_exception(Py_NewRef(own.dropped));
        defer_exception();
    }
    Py_CLEAR(own.dropped);
}

bool with_python(PyObject *(*action)(void *subject), void *subject) {
    bool was_worker = own.is_worker;
    own.is_worker |= PyGILState_GetThisThreadState() == NULL;
    PyGILState_STATE state = PyGILState_Ensure();
    clear_dropped();
    bool has_worked = discard(action(subject));
    if (!has_worked) {
        PyObject *failure = take_exception();
        PyException_SetTraceback(failure, Py_None); /* its frames have the kernel's arrays */
        Py_XSETREF(own.failure, failure);
        own.gil_depth = gil_depth();
    }
    PyGILState_Release(state);
    own.is_worker = was_worker;
    return has_worked;
}

static void record(PyObject *failure) {
    n_dropped++;
    unraised_add(failure, Py_None);
    if (PyEval_GetFrame()) Py_XSETREF(own.dropped, Py_NewRef(failure));
}

PyObject *raise_kernel_failure(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    PyObject *failure = own.failure;
    own.failure = NULL;
    if (failure == NULL) return PyErr_Format(PyExc_RuntimeError, "no call of a kernel has failed");
    if (gil_depth() >= own.gil_depth) record(failure);
    return raise_exception(failure);
}

void failures_enter(lease_t *lease) {
    Py_CLEAR(own.failure); /* an earlier kernel has caught it */
    lease->n_dropped = n_dropped, lease->is_on_main_thread = is_main_thread();
    if (lease->is_on_main_thread &&
        __atomic_fetch_add(&n_leases_on_main_thread, 1, __ATOMIC_RELAXED) == 0)
        chain_handler();
}

bool failures_leave(lease_t *lease) {
    if (lease->is_on_main_thread &&
        __atomic_sub_fetch(&n_leases_on_main_thread, 1, __ATOMIC_RELAXED) == 0)
        kernel_is_interrupted = false;
    lease->is_on_main_thread = false;
    clear_dropped();
    return own.failure || lease->n_dropped != n_dropped;
}
