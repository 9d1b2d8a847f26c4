#include "element.h"

#include <math.h>

bool pgas_type_supports(pgas_type_t type, pgas_op_t op) { return pgas_supports(type, op); }

bool pgas_element_compare(pgas_type_t type, uint64_t left, pgas_cmp_t cmp, uint64_t right) {
    bool less = left<right, equal = left == right, greater = left> right;
    if (type.kind == 'i') {
        less = pgas_bits_to_signed(left, type.size) < pgas_bits_to_signed(right, type.size);
        greater = !less && !equal;
    } else if (type.kind == 'f') {
        double a = pgas_bits_to_real(left, type.size), b = pgas_bits_to_real(right, type.size);
        less = a<b, equal = a == b, greater = a> b;
    }
    switch (cmp) {
    case PGAS_EQ: return equal;
    case PGAS_NE: return !equal;
    case PGAS_LT: return less;
    case PGAS_LE: return less || equal;
    case PGAS_GT: return greater;
    case PGAS_GE: return greater || equal;
    }
    return false;
}

/* The operations that no CPU has an instruction for. As in NumPy, a NaN wins min and max. */
static uint64_t combine(pgas_op_t op, pgas_type_t type, uint64_t old, uint64_t value) {
    if (type.kind == 'f') {
        double real = pgas_bits_to_real(value, type.size);
        /* A float sum that is rounded to double and then to float is still correctly rounded. */
        if (op == PGAS_ADD)
            return pgas_bits_from_real(pgas_bits_to_real(old, type.size) + real, type.size);
        if (isnan(real)) return value;
    }
    return pgas_element_compare(type, value, op == PGAS_MIN ? PGAS_LT : PGAS_GT, old) ? value : old;
}

#define ORDER __ATOMIC_SEQ_CST

// NOLINTBEGIN(bugprone-macro-parentheses): `word` is a type
#define X(width, word)                                                                             \
    static word apply_##width(word *element, pgas_op_t op, pgas_type_t type, word value,           \
                              word old) {                                                          \
        switch (op) {                                                                              \
        case PGAS_FETCH: return __atomic_load_n(element, ORDER);                                   \
        case PGAS_SWAP: return __atomic_exchange_n(element, value, ORDER);                         \
        case PGAS_AND: return __atomic_fetch_and(element, value, ORDER);                           \
        case PGAS_OR: return __atomic_fetch_or(element, value, ORDER);                             \
        case PGAS_XOR: return __atomic_fetch_xor(element, value, ORDER);                           \
        case PGAS_COMPARE_SWAP:                                                                    \
            __atomic_compare_exchange_n(element, &old, value, false, ORDER, ORDER);                \
            return old;                                                                            \
        default: break;                                                                            \
        }                                                                                          \
        if (op == PGAS_ADD && type.kind != 'f') return __atomic_fetch_add(element, value, ORDER);  \
        old = __atomic_load_n(element, __ATOMIC_RELAXED);                                          \
        while (!__atomic_compare_exchange_n(element, &old, (word)combine(op, type, old, value),    \
                                            true, ORDER, __ATOMIC_RELAXED)) {}                     \
        return old;                                                                                \
    }
PGAS_WIDTHS(X)
#undef X
// NOLINTEND(bugprone-macro-parentheses)

uint64_t pgas_element_apply(void *element, pgas_op_t op, pgas_type_t type, uint64_t value,
                            uint64_t expected) {
    switch (type.size) {
#define X(width, word)                                                                             \
    case width: return apply_##width(element, op, type, (word)value, (word)expected);
        PGAS_WIDTHS(X)
#undef X
    default: return 0;
    }
}
