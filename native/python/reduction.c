/* Reductions that stay in C: of a Python number, or of a short row of int64 or float64. */
#include "request.h"

#include <stdio.h>

#include "value.h"

enum { SUM, PROD, MIN, MAX, AND, OR, XOR };
static const char *const op_names[] = {"sum", "prod", "min", "max", "and", "or", "xor", NULL};

/* Another member may bring a list in place of the array. Its numbers must travel with the call even
 * if they are complex, or there would be a second round. */
enum { WIDEST_NUMBER = 16, LONGEST_ROW = PGAS_MESSAGE_CAPACITY / WIDEST_NUMBER };

typedef union {
    int64_t integer;
    double real;
} number_t;

static int type_number(const reduction_t *reduction) {
    return reduction->real ? NPY_FLOAT64 : NPY_INT64;
}

static bool is_row(PyObject *object, const reduction_t *reduction, int flags) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_CheckExact(object) && PyArray_TYPE(array) == type_number(reduction) &&
           PyArray_FLAGSWAP(array, flags) && PyArray_NDIM(array) == 1 &&
           PyArray_DIM(array, 0) == reduction->count;
}

/* ---- The message, in the format of Call in _collectives/calls.py ---- */

static char *write_number(reduction_t *reduction, PyObject *value, PyObject *out, int64_t room,
                          char *end) {
    reduction->real = PyFloat_CheckExact(value);
    uint64_t bits;
    if (room < 8 || out || !(reduction->real || PyLong_CheckExact(value)) ||
        number_store(value, (pgas_type_t){reduction->real ? 'f' : 'i', 8}, (char *)&bits) != FITS)
        return NULL;
    end = stpcpy(end, reduction->real ? "|float|\n" : "|int|\n");
    return mempcpy(end, &bits, 8);
}

static char *write_row(reduction_t *reduction, PyArrayObject *value, PyObject *out, int64_t room,
                       char *end) {
    reduction->real = PyArray_TYPE(value) == NPY_FLOAT64;
    reduction->count = PyArray_SIZE(value);
    if (reduction->count < 1 || reduction->count > room / WIDEST_NUMBER ||
        !is_row((PyObject *)value, reduction, NPY_ARRAY_CARRAY_RO) ||
        (out && !is_row(out, reduction, NPY_ARRAY_CARRAY)))
        return NULL;
    end += sprintf(end, "|%c%c8|%d,\n", NPY_NATBYTE, reduction->real ? 'f' : 'i',
                   (int)reduction->count);
    return mempcpy(end, PyArray_DATA(value), 8 * (size_t)reduction->count);
}

int64_t reduction_write(reduction_t *reduction, PyObject *value, PyObject *op, PyObject *out,
                        int64_t room, char message[PGAS_MESSAGE_CAPACITY]) {
    *reduction = (reduction_t){.op = op == NULL ? SUM : find_word(op, op_names),
                               .count = 1,
                               .is_row = PyArray_CheckExact(value)};
    if (reduction->op < 0) return -1;
    char *end = stpcpy(stpcpy(message, "reduce|op="), op_names[reduction->op]);
    end = reduction->is_row ? write_row(reduction, (PyArrayObject *)value, out, room, end)
                            : write_number(reduction, value, out, room, end);
    return end == NULL || (reduction->real && reduction->op >= AND) ? -1 : end - message;
}

/* ---- The result ---- */

static int64_t fold_integers(int op, int64_t left, int64_t right) {
    switch (op) {
    case SUM: return (int64_t)((uint64_t)left + (uint64_t)right);
    case PROD: return (int64_t)((uint64_t)left * (uint64_t)right);
    case MIN: return left < right ? left : right;
    case MAX: return left > right ? left : right;
    case AND: return left & right;
    case OR: return left | right;
    default: return left ^ right;
    }
}

/* NaN where the bits of NumPy's answer are its own choice: with a NaN, or between 0 and -0. */
static double fold_reals(int op, double left, double right) {
    if (op == SUM) return left + right;
    if (op == PROD) return left * right;
    if (left < right) return op == MIN ? left : right;
    if (left > right) return op == MIN ? right : left;
    return left == right && !signbit(left) == !signbit(right) ? left : NAN;
}

static number_t fold(const reduction_t *reduction, number_t left, number_t right) {
    if (reduction->real)
        return (number_t){.real = fold_reals(reduction->op, left.real, right.real)};
    return (number_t){.integer = fold_integers(reduction->op, left.integer, right.integer)};
}

static PyObject *deliver(const reduction_t *reduction, PyObject *out, const number_t *totals) {
    if (!reduction->is_row)
        return reduction->real ? PyFloat_FromDouble(totals->real)
                               : PyLong_FromLongLong(totals->integer);
    /* `out` is checked again, since the program has run meanwhile. */
    if (out && !is_row(out, reduction, NPY_ARRAY_CARRAY)) return NULL;
    PyObject *row =
        out ? Py_NewRef(out) : PyArray_SimpleNew(1, &reduction->count, type_number(reduction));
    if (row) memcpy(PyArray_DATA((PyArrayObject *)row), totals, 8 * (size_t)reduction->count);
    return row;
}

PyObject *reduction_conclude(const reduction_t *reduction, PyObject *out,
                             const pgas_round_t *round) {
    number_t totals[LONGEST_ROW];
    totals[0] = (number_t){0};
    int64_t n_folded = 0;
    for (pgas_run_t run = {0}; pgas_round_read(round, &run);) {
        const char *terms = run.message + run.nbytes - 8 * reduction->count;
        for (int64_t member = 0; member < run.count; member++, n_folded++) {
            for (npy_intp i = 0; i < reduction->count; i++) {
                number_t term;
                memcpy(&term, terms + 8 * i, 8);
                totals[i] = n_folded == 0 ? term : fold(reduction, totals[i], term);
                if (reduction->real && isnan(totals[i].real)) return NULL;
            }
        }
    }
    return deliver(reduction, out, totals);
}
