/* The fast door: C versions of the hottest methods, for their commonest arguments.
 *
 * A door never raises for a bad argument and never decides what one means. Whatever it does not
 * recognise, and whatever the core refuses, goes to the Python method that it stands in front of.
 */
#ifndef PGAS_DOOR_H
#define PGAS_DOOR_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#define PY_ARRAY_UNIQUE_SYMBOL pgas_numpy_api
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#ifndef PGAS_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "pgas.h"

/* ---- Doors ---- */

/* A method call, as vectorcall gives it. args[0] is self. */
typedef struct {
    PyObject *const *args;
    Py_ssize_t n_positional;
    PyObject *keywords;
} call_t;

typedef struct door door_t;

/* Returns the call's result; or NULL, which without an exception means "not for me". */
typedef PyObject *(*handler_t)(const door_t *door, const call_t *call);

typedef struct {
    const char *method;
    handler_t handler;
    pgas_op_t op;
    bool fetches;
} door_spec_t;

enum {
    MAX_PARAMETERS = 8,
    /* Releasing the GIL costs about as much as a small put, so only large copies do it. */
    LARGE_COPY = 1 << 16,
};

struct door {
    PyObject ob_base;
    vectorcallfunc vectorcall;
    const door_spec_t *spec;
    PyObject *python_path, *name;
    PyObject *parameters; /* the Python method's parameter names, self included */
    Py_ssize_t max_positional;
    bool takes_dtype[UCHAR_MAX + 1]; /* by its character; for the doors of pgas.shmem */
    PyObject *dict;
};

extern PyTypeObject DoorType, ArrayBaseType, TeamBaseType, RequestType;
extern const door_spec_t array_doors[], team_doors[], shmem_doors[];

/* Lays a call out in the order of the Python method's parameters; those not given are NULL. */
static inline bool door_bind(const door_t *door, const call_t *call,
                             PyObject *bound[MAX_PARAMETERS]) {
    if (call->n_positional < 1 || call->n_positional > door->max_positional) return false;
    for (Py_ssize_t i = 0; i < MAX_PARAMETERS; i++)
        bound[i] = i < call->n_positional ? call->args[i] : NULL;
    if (call->keywords == NULL) return true;

    /* Names in source code are interned, so identity finds them. */
    Py_ssize_t n_parameters = PyTuple_GET_SIZE(door->parameters);
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(call->keywords); k++) {
        PyObject *name = PyTuple_GET_ITEM(call->keywords, k);
        Py_ssize_t i = call->n_positional;
        while (i < n_parameters && PyTuple_GET_ITEM(door->parameters, i) != name) i++;
        if (i == n_parameters) return false;
        bound[i] = call->args[call->n_positional + k];
    }
    return true;
}

static inline bool is_omitted(const PyObject *argument) {
    return argument == NULL || argument == Py_None;
}

/* The position of a str in a list that ends with NULL, or -1. */
int door_find_word(PyObject *word, const char *const *words);

/* ---- Reductions ---- */

typedef struct {
    int op;
    bool real, is_row;
    npy_intp count; /* 0 if there is nothing to reduce */
    PyObject *out;  /* borrowed from the call, or NULL */
} reduction_t;

/* The message's length, or -1 for arguments that a door does not take. `room` is for the value. */
int64_t reduction_write(reduction_t *reduction, PyObject *value, PyObject *op, PyObject *out,
                        int64_t room, char message[PGAS_MESSAGE_CAPACITY]);
/* For a round in which all made the same call. NULL with no exception leaves it to Python. */
PyObject *reduction_conclude(const reduction_t *reduction, const pgas_round_t *round);

/* ---- Requests ---- */

typedef struct request request_t;

/* A transfer that is under way to another node. */
typedef struct {
    pgas_net_t *net;
    int32_t pe;
    uint64_t sequence;
    long long serial; /* under which its array is kept alive, or 0 */
} remote_t;

/* How a door finishes a request that it has begun. */
typedef struct {
    /* PGAS_OK with the result, or PGAS_PENDING; anything else is for the Python path. */
    pgas_status_t (*poll)(request_t *request, bool spin, PyObject **result);
    /* Has the Python path start the same operation, by way of request_forward. */
    int (*hand_over)(request_t *request);
} early_ops_t;

typedef enum {
    REQUEST_FINISHED,  /* `subject` is the result */
    REQUEST_FAILED,    /* `subject` is the exception */
    REQUEST_PENDING,   /* `subject` is the Python source that will settle it */
    REQUEST_EARLY,     /* `subject` is the call to repeat: (method, keywords, self, *args) */
    REQUEST_FORWARDED, /* `subject` is the request that the repeated call gave */
} request_state_t;

struct request {
    PyObject ob_base;
    request_state_t state;
    bool awaited;   /* __await__ has been called, so iterating is no mistake */
    bool owes_turn; /* the next send gives the loop a turn first */
    bool raised;    /* somebody has been given the exception */
    bool tracked;   /* by the garbage collector */
    PyObject *subject;
    PyObject *weakrefs;
    const early_ops_t *early_ops;
    union {
        pgas_watch_t watch;
        remote_t remote;
        reduction_t reduction;
    } early;
};

/* Steals the result, which may be NULL after an error. */
PyObject *request_finished(PyObject *result);
request_t *request_early(const early_ops_t *ops, PyObject *python_path, const call_t *call);
/* Of an early request's call; borrowed. */
PyObject *request_argument(const request_t *request, int position);
/* Repeats an early request's call on the Python path, whose outcome becomes the request's. */
int request_forward(request_t *request);

/* ---- Other nodes ---- */

/* False if nothing was sent, or with an exception. `array` holds the transfer's private memory, if
 * that must outlive the call. */
bool remote_send(const pgas_allocation_t *allocation, int64_t pe, const pgas_transfer_t *transfer,
                 PyObject *array, bool more_follows, remote_t *sent);
/* With `is_scalar`, the result is the number in a 0-d array. */
PyObject *remote_request(const door_t *door, const remote_t *sent, PyObject *result,
                         bool is_scalar);
bool remote_is_quiet(pgas_net_t *net);
/* A round across nodes does not finish by itself. If nobody awaits it at once, the progress loop
 * is reminded to take it over; it can be, unless it does not know the running event loop. */
bool remote_can_remind(void);
bool remote_remind(pgas_net_t *net, PyObject *team, bool has_early);

/* ---- The map from addresses to allocations, for pgas.shmem ---- */

typedef struct {
    const pgas_allocation_t *allocation;
    PyObject *owner; /* borrowed; it keeps the allocation and its memory */
    int64_t offset;
} place_t;

/* False unless the contiguous array lies whole in this PE's part of a mapped allocation. */
bool map_find(PyArrayObject *array, place_t *place);

extern PyMethodDef request_functions[], network_functions[], map_functions[], shmem_functions[];

#endif
