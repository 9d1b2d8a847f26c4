/* In pgas.shmem an array is symmetric by its address. This is the map from addresses to
 * allocations, for the doors and for Python alike. The GIL guards it. */
#include "door.h"

#include "../core/allocation.h"

typedef struct {
    uintptr_t start; /* of this PE's part */
    const pgas_allocation_t *allocation;
    PyObject *owner;
} entry_t;

static entry_t *entries; /* by rising address */
static size_t n_entries, capacity;

static size_t count_up_to(uintptr_t address) {
    size_t low = 0, high = n_entries;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (entries[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool map_find(PyArrayObject *array, place_t *place) {
    uintptr_t address = (uintptr_t)PyArray_DATA(array);
    size_t count = count_up_to(address);
    if (count == 0) return false;
    const entry_t *entry = &entries[count - 1];
    *place = (place_t){entry->allocation, entry->owner, (int64_t)(address - entry->start)};
    return pgas_check_bytes(entry->allocation->nbytes, place->offset, PyArray_NBYTES(array), 1) ==
           PGAS_OK;
}

static uintptr_t start_of(const pgas_allocation_t *allocation) {
    return (uintptr_t)pgas_part(allocation, allocation->my_pe);
}

static PyObject *map_block(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *address, *owner;
    if (!PyArg_ParseTuple(args, "O!O", &PyLong_Type, &address, &owner)) return NULL;
    if (n_entries == capacity) {
        size_t larger = 2 * capacity + 16;
        entry_t *moved = PyMem_Realloc(entries, larger * sizeof *entries);
        if (moved == NULL) return PyErr_NoMemory();
        entries = moved, capacity = larger;
    }
    const pgas_allocation_t *allocation = PyLong_AsVoidPtr(address);
    size_t position = count_up_to(start_of(allocation));
    memmove(&entries[position + 1], &entries[position], (n_entries++ - position) * sizeof *entries);
    entries[position] = (entry_t){start_of(allocation), allocation, Py_NewRef(owner)};
    Py_RETURN_NONE;
}

static PyObject *unmap_block(PyObject *Py_UNUSED(module), PyObject *address) {
    const pgas_allocation_t *allocation = PyLong_AsVoidPtr(address);
    if (allocation == NULL) return NULL;
    size_t next = count_up_to(start_of(allocation));
    if (next == 0 || entries[next - 1].allocation != allocation) Py_RETURN_NONE;
    PyObject *owner = entries[next - 1].owner;
    memmove(&entries[next - 1], &entries[next], (n_entries-- - next) * sizeof *entries);
    Py_DECREF(owner); /* last, since it may run Python code */
    Py_RETURN_NONE;
}

static PyObject *find_block(PyObject *Py_UNUSED(module), PyObject *array) {
    if (!PyArray_Check(array)) return PyErr_Format(PyExc_TypeError, "an ndarray is required");
    place_t place;
    if (!map_find((PyArrayObject *)array, &place)) Py_RETURN_NONE;
    return Py_BuildValue("NL", Py_NewRef(place.owner), (long long)place.offset);
}

PyMethodDef map_functions[] = {
    {"map_block", map_block, METH_VARARGS, NULL},
    {"unmap_block", unmap_block, METH_O, NULL},
    {"find_block", find_block, METH_O,
     "The owner of an array's allocation and its offset, or None."},
    {0},
};
