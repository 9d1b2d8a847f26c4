/* BlocksBase: how a global array is cut, and this member's block as an ndarray. */
#include "blocks.h"

int64_t own_layout(const blocks_t *blocks, npy_intp *padded_shape, npy_intp *strides) {
    int64_t pe = blocks->whole.allocation->core.my_pe, stride = blocks->whole.type.size, offset = 0;
    for (int axis = blocks->whole.ndim - 1; axis >= 0; axis--) {
        const cut_t *cut = &blocks->cuts[axis];
        padded_shape[axis] = padded_length(cut, pe % cut->n_blocks), strides[axis] = stride;
        offset += cut->halo * stride;
        stride *= Py_MAX(1, padded_shape[axis]), pe /= cut->n_blocks;
    }
    return offset;
}

static PyObject *own_block(call_t *call) {
    const blocks_t *blocks = (blocks_t *)call->given[0];
    const array_t *whole = &blocks->whole;
    if (!check_open(whole->allocation, "array")) return NULL;
    npy_intp shape[PGAS_MAX_DIMS], strides[PGAS_MAX_DIMS];
    int64_t offset = own_layout(blocks, shape, strides);
    bool has_halo = call->method->spec->variant;
    for (int axis = 0; !has_halo && axis < whole->ndim; axis++)
        shape[axis] -= 2 * blocks->cuts[axis].halo;
    if (has_halo || PyArray_MultiplyList(shape, whole->ndim) == 0) offset = 0;
    const pgas_allocation_t *allocation = &whole->allocation->core;
    PyObject *pin = Py_NewRef(whole->allocation->pin);
    PyArrayObject *block = new_view(whole->dtype, whole->ndim, shape, strides,
                                    pgas_part(allocation, allocation->my_pe) + offset, pin);
    Py_DECREF(pin);
    return (PyObject *)block;
}

const method_spec_t blocks_methods[] = {
    {.key = "Blocks.local", own_block, &BlocksBaseType, .variant = false},
    {.key = "Blocks.padded", own_block, &BlocksBaseType, .variant = true},
    {.key = "Blocks.__getitem__", blocks_subscript, &BlocksBaseType},
    {.key = "Blocks.owner", blocks_owner, &BlocksBaseType},
    {0},
};

/* ---- The type ---- */

/* The reciprocal is exact while a position times the divisor stays below 2**63. */
static divisor_t divisor_for(int64_t divisor, int64_t length) {
    return (divisor_t){divisor, length < INT32_MAX ? (UINT64_C(1) << 63) / divisor + 1 : 0};
}

static bool read_cuts(blocks_t *blocks, PyObject *axes) {
    array_t *whole = &blocks->whole;
    npy_intp stride = 1;
    for (int axis = whole->ndim - 1; axis >= 0; axis--) {
        cut_t *cut = &blocks->cuts[axis];
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(axes, axis), "nnnn", &cut->n_blocks, &cut->shorter,
                              &cut->n_longer, &cut->halo))
            return false;
        int64_t length = block_start(cut, cut->n_blocks);
        cut->by_longer = divisor_for(cut->shorter + 1, length);
        cut->by_shorter = divisor_for(Py_MAX(cut->shorter, 1), length);
        whole->shape[axis] = length, whole->strides[axis] = stride;
        stride *= Py_MAX(1, length);
    }
    return true;
}

/* (storage, a tuple of each axis's (n_blocks, shorter, n_longer, halo), its selections' class) */
static int blocks_init(PyObject *self, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    blocks_t *blocks = (blocks_t *)self;
    array_t *storage;
    PyObject *axes;
    PyTypeObject *selection_type;
    if (!PyArg_ParseTuple(args, "O!O!O!", &ArrayBaseType, &storage, &PyTuple_Type, &axes,
                          &PyType_Type, &selection_type))
        return -1;
    blocks->storage = NEW_REF(storage), blocks->selection_type = NEW_REF(selection_type);
    size_t ndim = (size_t)PyTuple_GET_SIZE(axes);
    npy_intp *shape = PyMem_Calloc(2 * ndim, sizeof *shape);
    blocks->whole = (array_t){.allocation = storage->allocation,
                              storage->dtype,
                              storage->type,
                              .ndim = (int)ndim,
                              .shape = shape,
                              shape ? shape + ndim : NULL};
    blocks->cuts = PyMem_Calloc(ndim, sizeof *blocks->cuts);
    if (shape == NULL || blocks->cuts == NULL) PyErr_NoMemory();
    return shape && blocks->cuts && read_cuts(blocks, axes) ? 0 : -1;
}

/* So there is none that is half made, and none is made a second time. */
static PyObject *make(PyObject *type, PyObject *args) {
    PyObject *self = ((PyTypeObject *)type)->tp_alloc((PyTypeObject *)type, 0);
    if (self && blocks_init(self, args, NULL) < 0) Py_CLEAR(self);
    return self;
}

static void blocks_dealloc(PyObject *self) {
    blocks_t *blocks = (blocks_t *)self;
    PyMem_Free(blocks->whole.shape);
    PyMem_Free(blocks->cuts);
    Py_XDECREF(blocks->storage);
    Py_XDECREF(blocks->selection_type);
    Py_XDECREF(blocks->exchange);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject BlocksBaseType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "pgas._engine.BlocksBase",
    .tp_basicsize = sizeof(blocks_t),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = blocks_dealloc,
    .tp_methods = (PyMethodDef[]){{"_make", make, METH_VARARGS | METH_CLASS, NULL}, {0}},
    .tp_members =
        (PyMemberDef[]){{"_storage", T_OBJECT_EX, offsetof(blocks_t, storage), READONLY, NULL},
                        {0}},
};
