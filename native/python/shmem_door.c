/* The doors of pgas.shmem: calls on the default context that are over at once, within the node.
 * They give plain results, not requests. Python tells each which dtypes it may let in. */
#include "door.h"

#include "../core/element.h"
#include "scalar.h"

/* ---- Arguments ---- */

static PyArrayObject *as_data(const door_t *door, PyObject *object, bool is_written) {
    if (object == NULL || !PyArray_CheckExact(object)) return NULL;
    PyArrayObject *array = (PyArrayObject *)object;
    bool is_plain = door->takes_dtype[(unsigned char)PyArray_DESCR(array)->type] &&
                    PyArray_ISNOTSWAPPED(array) && PyArray_ISONESEGMENT(array) &&
                    (!is_written || PyArray_ISWRITEABLE(array));
    return is_plain ? array : NULL;
}

static PyArrayObject *as_element(const door_t *door, PyObject *object, bool is_written) {
    PyArrayObject *array = as_data(door, object, is_written);
    return array != NULL && PyArray_SIZE(array) == 1 ? array : NULL;
}

static bool are_alike(PyArrayObject *one, PyArrayObject *other) {
    return one != NULL && other != NULL && PyArray_DESCR(one)->type == PyArray_DESCR(other)->type;
}

static pgas_type_t type_of(PyArrayObject *array) {
    return (pgas_type_t){PyArray_DESCR(array)->kind, PyArray_ITEMSIZE(array)};
}

static bool read_integer(PyObject *object, int64_t *integer) {
    return object != NULL && scalar_to_integer(object, integer);
}

static bool read_operand(PyObject *object, pgas_type_t type, uint64_t *bits) {
    return object != NULL && scalar_to_bits(object, type, bits);
}

static PyObject *none_if(bool is_done) { return is_done ? Py_NewRef(Py_None) : NULL; }

/* ---- Put and get ---- */

static PyObject *copy(const door_t *door, const call_t *call) {
    enum { TARGET, SOURCE, PE, SIZE, CTX };
    PyObject *given[MAX_PARAMETERS];
    if (!door_bind(door, call, given) || !is_omitted(given[CTX])) return NULL;
    PyArrayObject *target = as_data(door, given[TARGET], true);
    PyArrayObject *source = as_data(door, given[SOURCE], false);
    bool puts = door->spec->op == PGAS_PUT;
    int64_t pe;
    place_t place;
    if (!are_alike(target, source) || !read_integer(given[PE], &pe) ||
        !map_find(puts ? target : source, &place))
        return NULL;
    int64_t room = PyArray_SIZE(target), supply = PyArray_SIZE(source);
    int64_t most = room < supply ? room : supply, size = most;
    if (!is_omitted(given[SIZE]) && !(read_integer(given[SIZE], &size) && size <= most))
        return NULL;
    if (size <= 0) return NULL;

    int64_t nbytes = size * PyArray_ITEMSIZE(target);
    Py_INCREF(place.owner); /* without the GIL, another thread could free the allocation */
    PyThreadState *thread = nbytes >= LARGE_COPY ? PyEval_SaveThread() : NULL;
    pgas_status_t status =
        puts ? pgas_put(place.allocation, pe, place.offset, PyArray_DATA(source), nbytes)
             : pgas_get(place.allocation, pe, place.offset, PyArray_DATA(target), nbytes);
    if (thread != NULL) PyEval_RestoreThread(thread);
    Py_DECREF(place.owner);
    return none_if(status == PGAS_OK);
}

/* ---- Atomics: ([fetch,] target, [cond,] [value,] pe, ctx) ---- */

static PyObject *apply(const door_t *door, const call_t *call, bool has_fetch) {
    PyObject *given[MAX_PARAMETERS];
    if (!door_bind(door, call, given)) return NULL;
    pgas_op_t op = door->spec->op;
    Py_ssize_t last = door->max_positional - 1, n_operands = last - 2 - has_fetch;
    PyArrayObject *target = as_element(door, given[has_fetch], op != PGAS_FETCH);
    PyArrayObject *fetch = has_fetch ? as_element(door, given[0], true) : target;
    int64_t pe;
    place_t place;
    if (!are_alike(target, fetch) || !is_omitted(given[last]) ||
        !read_integer(given[last - 1], &pe) || !map_find(target, &place))
        return NULL;

    pgas_type_t type = type_of(target);
    uint64_t value = 1, cond = 0, old; /* an increment is an addition that names no value */
    if ((n_operands > 0 && !read_operand(given[last - 2], type, &value)) ||
        (n_operands > 1 && !read_operand(given[last - 3], type, &cond)) ||
        pgas_atomic(place.allocation, pe, place.offset, op, type, value, cond, &old) != PGAS_OK)
        return NULL;
    if (has_fetch) pgas_bits_store(PyArray_DATA(fetch), type.size, old);
    return door->spec->fetches ? scalar_from_bits(type, old) : Py_NewRef(Py_None);
}

static PyObject *atomic(const door_t *door, const call_t *call) { return apply(door, call, false); }

static PyObject *atomic_nbi(const door_t *door, const call_t *call) {
    return apply(door, call, true);
}

/* ---- wait_until, if a short spin ends it ---- */

static PyObject *wait_until(const door_t *door, const call_t *call) {
    enum { IVAR, CMP, VALUE };
    PyObject *given[MAX_PARAMETERS];
    if (!door_bind(door, call, given) || given[CMP] == NULL || !PyLong_Check(given[CMP]))
        return NULL;
    int overflow;
    long cmp = PyLong_AsLongAndOverflow(given[CMP], &overflow); /* CMP has the core's numbers */
    PyArrayObject *ivar = as_element(door, given[IVAR], false);
    place_t place;
    if (cmp < PGAS_EQ || cmp > PGAS_GE || ivar == NULL || !map_find(ivar, &place)) return NULL;
    pgas_watch_t watch = {place.allocation, place.offset, type_of(ivar), (pgas_cmp_t)cmp, 0, 0};
    return none_if(read_operand(given[VALUE], watch.type, &watch.value) &&
                   pgas_watch_poll(&watch, true) == PGAS_OK);
}

/* ---- quiet and fence, while they have no work ---- */

static const pgas_allocation_t *world_allocation;

static bool is_bare_call_in_job(const call_t *call) {
    return call->n_positional == 0 && call->keywords == NULL && world_allocation != NULL &&
           pgas_allocation_state(world_allocation) == PGAS_OK;
}

static PyObject *fence(const door_t *Py_UNUSED(door), const call_t *call) {
    return none_if(is_bare_call_in_job(call));
}

static PyObject *quiet(const door_t *Py_UNUSED(door), const call_t *call) {
    if (!is_bare_call_in_job(call)) return NULL;
    const pgas_node_t *node = world_allocation->node;
    return none_if(node->net == NULL ||
                   (remote_is_quiet(node->net) && !pgas_node_has_failed(node)));
}

static PyObject *set_world_block(PyObject *Py_UNUSED(module), PyObject *args) {
    static PyObject *kept;
    PyObject *address, *owner;
    if (!PyArg_ParseTuple(args, "O!O", &PyLong_Type, &address, &owner)) return NULL;
    world_allocation = PyLong_AsVoidPtr(address);
    Py_XSETREF(kept, Py_NewRef(owner));
    Py_RETURN_NONE;
}

PyMethodDef shmem_functions[] = {{"set_world_block", set_world_block, METH_VARARGS, NULL}, {0}};

/* clang-format off */
#define FETCHING(name, op) \
    {"shmem.atomic_" name, atomic, op, true}, {"shmem.atomic_" name "_nbi", atomic_nbi, op, false}
#define ALL_FORMS(name, op) {"shmem.atomic_" name, atomic, op, false}, FETCHING("fetch_" name, op)
/* clang-format on */

const door_spec_t shmem_doors[] = {
    {.method = "shmem.put", .handler = copy, .op = PGAS_PUT},
    {.method = "shmem.put_nbi", .handler = copy, .op = PGAS_PUT},
    {.method = "shmem.get", .handler = copy, .op = PGAS_GET},
    {.method = "shmem.get_nbi", .handler = copy, .op = PGAS_GET},
    {.method = "shmem.wait_until", .handler = wait_until},
    {.method = "shmem.fence", .handler = fence},
    {.method = "shmem.quiet", .handler = quiet},
    {"shmem.atomic_set", atomic, PGAS_SWAP, false},
    FETCHING("fetch", PGAS_FETCH),
    FETCHING("swap", PGAS_SWAP),
    FETCHING("compare_swap", PGAS_COMPARE_SWAP),
    ALL_FORMS("inc", PGAS_ADD),
    ALL_FORMS("add", PGAS_ADD),
    ALL_FORMS("and", PGAS_AND),
    ALL_FORMS("or", PGAS_OR),
    ALL_FORMS("xor", PGAS_XOR),
    {0},
};
