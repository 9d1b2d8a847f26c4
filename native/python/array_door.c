/* The doors of SymmetricArray: contiguous puts and gets, and atomics and waits on one element. */
#include "door.h"

#include "../core/allocation.h"
#include "../core/element.h"
#include "scalar.h"

enum { DOOR_MAX_DIMS = 6 };

#define HOT inline __attribute__((always_inline))

typedef struct {
    int64_t offset;
    int ndim;
    npy_intp shape[DOOR_MAX_DIMS], strides[DOOR_MAX_DIMS];
} layout_t;

typedef struct {
    PyObject ob_base;
    const pgas_allocation_t *allocation; /* NULL keeps the doors shut */
    PyObject *owner;                     /* owns the allocation */
    PyArray_Descr *dtype;
    pgas_type_t type;
    layout_t layout;
} array_t;

static array_t *as_array(PyObject *object) {
    const PyTypeObject *type = Py_TYPE(object); /* PyObject_TypeCheck would make a call */
    while (type != NULL && type != &ArrayBaseType) type = type->tp_base;
    return type != NULL && ((array_t *)object)->allocation != NULL ? (array_t *)object : NULL;
}

/* ---- Arguments ---- */

static bool read_slice(const PySliceObject *object, pgas_slice_t *slice) {
    *slice = (pgas_slice_t){object->start != Py_None, object->stop != Py_None, .step = 1};
    return object->step == Py_None &&
           (!slice->has_start || scalar_to_integer(object->start, &slice->start)) &&
           (!slice->has_stop || scalar_to_integer(object->stop, &slice->stop));
}

/* Knows integers, slices without a step, and tuples of those. */
static HOT bool select_part(const layout_t *whole, PyObject *index, layout_t *part) {
    PyObject *const *items = &index;
    Py_ssize_t n_items = index == NULL || index == Py_Ellipsis ? 0 : 1;
    if (n_items && PyTuple_CheckExact(index))
        items = PySequence_Fast_ITEMS(index), n_items = PyTuple_GET_SIZE(index);
    if (n_items > whole->ndim) return false;

    part->offset = whole->offset;
    part->ndim = 0;
    for (int axis = 0; axis < whole->ndim; axis++) {
        int64_t length = whole->shape[axis], first = 0, number;
        if (axis < n_items && scalar_to_integer(items[axis], &number)) {
            first = pgas_index_position(length, number);
            if (first < 0) return false;
        } else {
            pgas_slice_t slice;
            if (axis < n_items) {
                if (!PySlice_Check(items[axis]) ||
                    !read_slice((PySliceObject *)items[axis], &slice))
                    return false;
                length = pgas_slice_count(length, &slice, &first);
            }
            if (length <= 0) return false;
            part->shape[part->ndim] = length;
            part->strides[part->ndim++] = whole->strides[axis];
        }
        part->offset += first * whole->strides[axis];
    }
    return true;
}

/* The size in bytes, or -1 if the elements do not follow each other in C order. */
static int64_t contiguous_nbytes(const layout_t *layout, int64_t nbytes) {
    for (int axis = layout->ndim - 1; axis >= 0; axis--) {
        if (layout->shape[axis] != 1 && layout->strides[axis] != nbytes) return -1;
        nbytes *= layout->shape[axis];
    }
    return nbytes;
}

typedef struct {
    array_t *array;
    int64_t pe, nbytes;
    layout_t part;
    bool more_follows;
    remote_t sent; /* has a network if the transfer is under way to another node */
} target_t;

static HOT bool read_target(PyObject *self, PyObject *pe, PyObject *index, PyObject *ctx,
                            target_t *target) {
    target->array = as_array(self);
    if (target->array == NULL || pe == NULL || !is_omitted(ctx) ||
        !scalar_to_integer(pe, &target->pe) ||
        !select_part(&target->array->layout, index, &target->part))
        return false;
    target->nbytes = contiguous_nbytes(&target->part, target->array->type.size);
    target->more_follows = false, target->sent.net = NULL;
    return target->nbytes > 0;
}

/* The data of an ndarray that is laid out just as the target is, or NULL. */
static void *twin_data(PyObject *object, const target_t *target, int flags) {
    if (!PyArray_CheckExact(object)) return NULL;
    PyArrayObject *twin = (PyArrayObject *)object;
    bool alike = PyArray_DESCR(twin) == target->array->dtype &&
                 PyArray_CHKFLAGS(twin, NPY_ARRAY_C_CONTIGUOUS | flags) &&
                 PyArray_NDIM(twin) == target->part.ndim &&
                 PyArray_CompareLists(PyArray_DIMS(twin), target->part.shape, target->part.ndim);
    return alike ? PyArray_DATA(twin) : NULL;
}

static bool is_remote(const target_t *target) {
    const pgas_allocation_t *allocation = target->array->allocation;
    return allocation->spans_nodes && pgas_is_member(allocation, target->pe) &&
           !pgas_is_local(allocation, target->pe);
}

/* The private memory lies in `array`, unless it is a number that is read at once. */
static bool send_away(target_t *target, pgas_op_t op, void *value, void *expected, void *result,
                      PyObject *array) {
    pgas_transfer_t transfer; /* it is large, and only these fields are read */
    transfer.op = op, transfer.ndim = 0, transfer.offset = target->part.offset;
    transfer.type = (pgas_type_t){target->array->type.kind, target->nbytes};
    transfer.value.data = value, transfer.expected.data = expected, transfer.result.data = result;
    return remote_send(target->array->allocation, target->pe, &transfer, array,
                       target->more_follows, &target->sent);
}

/* Steals the result. */
static PyObject *request_for(const door_t *door, const target_t *target, PyObject *result) {
    if (target->sent.net == NULL || result == NULL) return request_finished(result);
    PyObject *request = remote_request(door, &target->sent, result, false);
    Py_DECREF(result);
    return request;
}

static PyObject *new_result(const target_t *target) {
    return PyArray_Empty(target->part.ndim, target->part.shape,
                         (PyArray_Descr *)Py_NewRef((PyObject *)target->array->dtype), false);
}

static PyObject *fetch_remote_number(const door_t *door, target_t *target, pgas_op_t op,
                                     void *value, void *expected) {
    PyObject *old = new_result(target);
    bool sent =
        old && send_away(target, op, value, expected, PyArray_DATA((PyArrayObject *)old), old);
    PyObject *request = sent ? remote_request(door, &target->sent, old, true) : NULL;
    Py_XDECREF(old);
    return request;
}

/* ---- Put and get ---- */

static pgas_status_t copy_now(pgas_op_t op, const target_t *target, void *data) {
    const pgas_allocation_t *allocation = target->array->allocation;
    return op == PGAS_PUT
               ? pgas_put(allocation, target->pe, target->part.offset, data, target->nbytes)
               : pgas_get(allocation, target->pe, target->part.offset, data, target->nbytes);
}

static HOT bool copy(pgas_op_t op, target_t *target, void *data, PyObject *array) {
    if (is_remote(target))
        return send_away(target, op, op == PGAS_PUT ? data : NULL, NULL,
                         op == PGAS_GET ? data : NULL, array);
    if (target->nbytes < LARGE_COPY) return copy_now(op, target, data) == PGAS_OK;
    /* Without the GIL, another thread could free the array, so this holds on to its memory. */
    static PyObject *name;
    if (name == NULL) name = PyUnicode_InternFromString("memory");
    PyObject *memory = name ? PyObject_GetAttr(target->array->owner, name) : NULL;
    if (memory == NULL) return false;
    PyThreadState *thread = PyEval_SaveThread();
    pgas_status_t status = copy_now(op, target, data);
    PyEval_RestoreThread(thread);
    Py_DECREF(memory);
    return status == PGAS_OK;
}

static HOT bool put_value(target_t *target, PyObject *value) {
    if (value == NULL) return false;
    void *data = twin_data(value, target, 0);
    if (data != NULL) return copy(PGAS_PUT, target, data, value);
    uint64_t bits, element;
    if (target->part.ndim > 0 || !scalar_to_bits(value, target->array->type, &bits)) return false;
    pgas_bits_store(&element, target->nbytes, bits);
    return copy(PGAS_PUT, target, &element, NULL);
}

static PyObject *put(const door_t *door, const call_t *call) {
    enum { SELF, VALUE, PE, INDEX, CTX };
    PyObject *given[MAX_PARAMETERS];
    target_t target;
    bool done = door_bind(door, call, given) &&
                read_target(given[SELF], given[PE], given[INDEX], given[CTX], &target) &&
                put_value(&target, given[VALUE]);
    return done ? request_for(door, &target, Py_NewRef(Py_None)) : NULL;
}

static pgas_status_t apply_here(const target_t *target, pgas_op_t op, uint64_t value,
                                uint64_t expected, uint64_t *old) {
    return pgas_atomic(target->array->allocation, target->pe, target->part.offset, op,
                       target->array->type, value, expected, old);
}

/* An atomic that fetches nothing. */
static bool update(target_t *target, pgas_op_t op, uint64_t bits) {
    uint64_t element;
    pgas_status_t status = apply_here(target, op, bits, 0, &element);
    if (status != PGAS_REMOTE) return status == PGAS_OK;
    pgas_bits_store(&element, target->nbytes, bits);
    return send_away(target, op, &element, NULL, NULL, NULL);
}

static PyObject *put_signal(const door_t *door, const call_t *call) {
    enum { SELF, VALUE, PE, SIGNAL, SIGNAL_VALUE, SIGNAL_OP, INDEX, CTX };
    static const char *const op_names[] = {"add", "set", NULL};
    static const pgas_op_t ops[] = {PGAS_ADD, PGAS_SWAP};
    PyObject *given[MAX_PARAMETERS];
    target_t target, signal;
    if (!door_bind(door, call, given) || given[SIGNAL] == NULL ||
        !read_target(given[SELF], given[PE], given[INDEX], given[CTX], &target) ||
        !read_target(given[SIGNAL], given[PE], NULL, NULL, &signal))
        return NULL;

    pgas_type_t type = signal.array->type;
    int op = given[SIGNAL_OP] == NULL ? 0 : door_find_word(given[SIGNAL_OP], op_names);
    uint64_t bits = 1, old;
    bool is_plain =
        op >= 0 && type.kind != 'f' && signal.nbytes == type.size &&
        signal.array->allocation->world_pes == target.array->allocation->world_pes &&
        (given[SIGNAL_VALUE] == NULL || scalar_to_bits(given[SIGNAL_VALUE], type, &bits));
    /* The fetch has the core check the signal before any data is written. */
    pgas_status_t status = is_plain ? apply_here(&signal, PGAS_FETCH, 0, 0, &old) : PGAS_BAD_TYPE;
    target.more_follows = true;
    bool done = (status == PGAS_OK || status == PGAS_REMOTE) && put_value(&target, given[VALUE]) &&
                update(&signal, ops[op], bits);
    if (!done) return NULL;
    signal.sent.serial = target.sent.net ? target.sent.serial : 0;
    return request_for(door, &signal, Py_NewRef(Py_None));
}

static PyObject *get(const door_t *door, const call_t *call) {
    enum { SELF, PE, INDEX, OUT, CTX };
    PyObject *given[MAX_PARAMETERS];
    target_t target;
    if (!door_bind(door, call, given) ||
        !read_target(given[SELF], given[PE], given[INDEX], given[CTX], &target))
        return NULL;

    if (!is_omitted(given[OUT])) {
        if (target.array->type.kind == 'V') return NULL; /* its gaps may be somebody's fields */
        void *data = twin_data(given[OUT], &target, NPY_ARRAY_WRITEABLE);
        bool copied = data != NULL && copy(PGAS_GET, &target, data, given[OUT]);
        return copied ? request_for(door, &target, Py_NewRef(given[OUT])) : NULL;
    }
    if (target.part.ndim == 0) {
        pgas_type_t type = target.array->type;
        uint64_t element = 0;
        if (!pgas_supports(type, PGAS_FETCH)) return NULL;
        if (is_remote(&target)) return fetch_remote_number(door, &target, PGAS_GET, NULL, NULL);
        if (!copy(PGAS_GET, &target, &element, NULL)) return NULL;
        return request_finished(scalar_from_bits(type, pgas_bits_load(&element, type.size)));
    }
    PyObject *result = new_result(&target);
    if (result != NULL && !copy(PGAS_GET, &target, PyArray_DATA((PyArrayObject *)result), result))
        Py_CLEAR(result);
    return request_for(door, &target, result);
}

/* ---- Atomics: (self, [expected,] [value,] pe, *, index, [out,] ctx) ---- */

static PyObject *atomic(const door_t *door, const call_t *call) {
    PyObject *given[MAX_PARAMETERS];
    if (!door_bind(door, call, given)) return NULL;
    pgas_op_t op = door->spec->op;
    bool fetches = door->spec->fetches;
    int n_operands = op == PGAS_FETCH ? 0 : op == PGAS_COMPARE_SWAP ? 2 : 1;
    PyObject **rest = &given[1 + n_operands];
    target_t target;
    if (!read_target(given[0], rest[0], rest[1], rest[fetches ? 3 : 2], &target) ||
        target.part.ndim > 0 || (fetches && !is_omitted(rest[2])))
        return NULL;

    pgas_type_t type = target.array->type;
    uint64_t value_and_expected[2] = {0}, old;
    for (int i = 0; i < n_operands; i++) {
        PyObject *operand = given[n_operands - i];
        if (operand == NULL || !scalar_to_bits(operand, type, &value_and_expected[i])) return NULL;
    }
    if (!fetches) {
        bool done = update(&target, op, value_and_expected[0]);
        return done ? request_for(door, &target, Py_NewRef(Py_None)) : NULL;
    }
    pgas_status_t status =
        apply_here(&target, op, value_and_expected[0], value_and_expected[1], &old);
    if (status == PGAS_OK) return request_finished(scalar_from_bits(type, old));
    if (status != PGAS_REMOTE) return NULL;
    uint64_t elements[2];
    for (int i = 0; i < 2; i++) pgas_bits_store(&elements[i], type.size, value_and_expected[i]);
    return fetch_remote_number(door, &target, op, &elements[0], &elements[1]);
}

/* ---- wait_until ---- */

static pgas_status_t poll_watch(request_t *request, bool spin, PyObject **result) {
    pgas_watch_t *watch = &request->early.watch;
    pgas_status_t status = pgas_watch_poll(watch, spin);
    if (status == PGAS_OK) *result = scalar_from_bits(watch->type, watch->seen);
    return status;
}

static const early_ops_t watch_ops = {poll_watch, request_forward};

static PyObject *wait_until(const door_t *door, const call_t *call) {
    enum { SELF, CMP, VALUE, INDEX };
    static const char *const comparisons[] = {[PGAS_EQ] = "==",
                                              [PGAS_NE] = "!=",
                                              [PGAS_LT] = "<",
                                              [PGAS_LE] = "<=",
                                              [PGAS_GT] = ">",
                                              [PGAS_GE] = ">=",
                                              NULL};
    PyObject *given[MAX_PARAMETERS];
    if (!door_bind(door, call, given) || given[CMP] == NULL || given[VALUE] == NULL) return NULL;
    array_t *array = as_array(given[SELF]);
    int cmp = door_find_word(given[CMP], comparisons);
    layout_t part;
    if (array == NULL || cmp < 0 || !select_part(&array->layout, given[INDEX], &part) ||
        contiguous_nbytes(&part, array->type.size) != array->type.size)
        return NULL;

    pgas_watch_t watch = {array->allocation, part.offset, array->type, (pgas_cmp_t)cmp, 0, 0};
    if (!scalar_to_bits(given[VALUE], array->type, &watch.value)) return NULL;
    pgas_status_t status = pgas_watch_poll(&watch, false);
    if (status == PGAS_OK) return request_finished(scalar_from_bits(watch.type, watch.seen));
    request_t *request =
        status == PGAS_PENDING ? request_early(&watch_ops, door->python_path, call) : NULL;
    if (request != NULL) request->early.watch = watch;
    return (PyObject *)request;
}

const door_spec_t array_doors[] = {
    {.method = "put", .handler = put},
    {.method = "put_signal", .handler = put_signal},
    {.method = "get", .handler = get},
    {.method = "wait_until", .handler = wait_until},
    {"atomic_fetch", atomic, PGAS_FETCH, true},
    {"atomic_compare_swap", atomic, PGAS_COMPARE_SWAP, true},
    {"atomic_set", atomic, PGAS_SWAP, false},
    {"atomic_swap", atomic, PGAS_SWAP, true},
#define BOTH_FORMS(name, op)                                                                       \
    {"atomic_" name, atomic, op, false}, { "atomic_fetch_" name, atomic, op, true }
    BOTH_FORMS("add", PGAS_ADD),
    BOTH_FORMS("min", PGAS_MIN),
    BOTH_FORMS("max", PGAS_MAX),
    BOTH_FORMS("and", PGAS_AND),
    BOTH_FORMS("or", PGAS_OR),
    BOTH_FORMS("xor", PGAS_XOR),
    {0},
};

/* ---- ArrayBase: what the doors need to know of a SymmetricArray ---- */

static PyObject *open_doors(PyObject *self, PyObject *args) {
    array_t *array = (array_t *)self;
    PyObject *owner, *allocation;
    PyArrayObject *local;
    long long offset;
    if (!PyArg_ParseTuple(args, "OO!LO!", &owner, &PyLong_Type, &allocation, &offset, &PyArray_Type,
                          &local))
        return NULL;
    if (array->allocation != NULL || PyArray_NDIM(local) > DOOR_MAX_DIMS) Py_RETURN_NONE;

    array->allocation = PyLong_AsVoidPtr(allocation);
    array->owner = Py_NewRef(owner);
    array->dtype = (PyArray_Descr *)Py_NewRef((PyObject *)PyArray_DESCR(local));
    array->type = (pgas_type_t){array->dtype->kind, PyArray_ITEMSIZE(local)};
    array->layout = (layout_t){.offset = offset, .ndim = PyArray_NDIM(local)};
    for (int axis = 0; axis < array->layout.ndim; axis++) {
        array->layout.shape[axis] = PyArray_DIM(local, axis);
        array->layout.strides[axis] = PyArray_STRIDE(local, axis);
    }
    Py_RETURN_NONE;
}

static int array_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((array_t *)self)->owner);
    return 0;
}

static void array_dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((array_t *)self)->owner);
    Py_XDECREF(((array_t *)self)->dtype);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef array_methods[] = {{"_open_doors", open_doors, METH_VARARGS, NULL}, {0}};

PyTypeObject ArrayBaseType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "pgas._fast.ArrayBase",
    .tp_basicsize = sizeof(array_t),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_traverse = array_traverse,
    .tp_dealloc = array_dealloc,
    .tp_methods = array_methods,
};
