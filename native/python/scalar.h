/* Python numbers to and from the core's bits. Nothing here runs Python code. */
#ifndef PGAS_SCALAR_H
#define PGAS_SCALAR_H

#include "door.h"

#include <float.h>
#include <numpy/arrayscalars.h>

#include "../core/element.h"

/* Nearly every int has one digit, and reading it in place saves a call for each argument. */
static inline bool read_one_digit(const PyLongObject *object, int64_t *integer) {
#if PY_VERSION_HEX >= 0x030C0000
    if (!PyUnstable_Long_IsCompact(object)) return false;
    *integer = PyUnstable_Long_CompactValue(object);
#else
    Py_ssize_t sign = object->ob_base.ob_size;
    if (sign < -1 || sign > 1) return false;
    *integer = sign == 0 ? 0 : sign * (int64_t)object->ob_digit[0];
#endif
    return true;
}

static inline bool scalar_to_integer(PyObject *object, int64_t *integer) {
    if (PyLong_CheckExact(object)) {
        if (read_one_digit((PyLongObject *)object, integer)) return true;
        int overflow;
        *integer = PyLong_AsLongLongAndOverflow(object, &overflow);
        return !overflow;
    }
    if (Py_IS_TYPE(object, &PyLongArrType_Type))
        *integer = PyArrayScalar_VAL(object, Long);
    else if (Py_IS_TYPE(object, &PyIntArrType_Type))
        *integer = PyArrayScalar_VAL(object, Int);
    else
        return false;
    return true;
}

static inline bool to_real_bits(PyObject *object, int64_t size, uint64_t *bits) {
    const int64_t exact_in_a_float = 1 << FLT_MANT_DIG;
    int64_t integer;
    double real;
    if (PyFloat_CheckExact(object) || Py_IS_TYPE(object, &PyDoubleArrType_Type))
        real = PyFloat_AS_DOUBLE(object);
    else if (scalar_to_integer(object, &integer) && integer > -exact_in_a_float &&
             integer < exact_in_a_float)
        real = (double)integer;
    else
        return false;
    if (size == 4 && !(fabs(real) <= FLT_MAX)) return false;
    *bits = pgas_bits_from_real(real, size);
    return true;
}

/* Succeeds only for a number that the type plainly holds. */
static inline bool scalar_to_bits(PyObject *object, pgas_type_t type, uint64_t *bits) {
    if (!pgas_supports(type, PGAS_FETCH)) return false;
    if (type.kind == 'f') return to_real_bits(object, type.size, bits);
    int64_t integer;
    if (!scalar_to_integer(object, &integer)) return false;
    *bits = (uint64_t)integer & UINT64_MAX >> (64 - 8 * type.size);
    if (type.kind == 'i') return pgas_bits_to_signed(*bits, type.size) == integer;
    return integer >= 0 && *bits == (uint64_t)integer;
}

static inline PyObject *scalar_from_bits(pgas_type_t type, uint64_t bits) {
    if (type.kind == 'i') return PyLong_FromLongLong(pgas_bits_to_signed(bits, type.size));
    if (type.kind == 'u') return PyLong_FromUnsignedLongLong(bits);
    return PyFloat_FromDouble(pgas_bits_to_real(bits, type.size));
}

#endif
