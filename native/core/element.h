/* One element: copying it, comparing it, and changing it atomically.
 *
 * A number travels as its bits, zero-extended to 64, so one body serves every type of a width.
 */
#ifndef PGAS_ELEMENT_H
#define PGAS_ELEMENT_H

#include <string.h>

#include "pgas.h"

#define PGAS_WIDTHS(X) X(1, uint8_t) X(2, uint16_t) X(4, uint32_t) X(8, uint64_t)

/* At any alignment. */
static inline uint64_t pgas_bits_load(const void *address, int64_t size) {
    switch (size) {
#define X(width, word)                                                                             \
    case width: {                                                                                  \
        word bits;                                                                                 \
        memcpy(&bits, address, width);                                                             \
        return bits;                                                                               \
    }
        PGAS_WIDTHS(X)
#undef X
    default: return 0;
    }
}

static inline void pgas_bits_store(void *address, int64_t size, uint64_t bits) {
    switch (size) {
#define X(width, word)                                                                             \
    case width: memcpy(address, &(word){(word)bits}, width); break;
        PGAS_WIDTHS(X)
#undef X
    default: break;
    }
}

static inline bool pgas_is_word(int64_t size) {
    return size == 8 || size == 4 || size == 2 || size == 1;
}

/* A word moves in one store, which is faster. */
static inline void pgas_copy(void *to, const void *from, int64_t nbytes) {
    if (pgas_is_word(nbytes))
        pgas_bits_store(to, nbytes, pgas_bits_load(from, nbytes));
    else
        memmove(to, from, (size_t)nbytes);
}

/* Copies into symmetric memory. An aligned word may be a flag that a PE waits for, so it is never
 * seen half done, nor ahead of earlier puts: those of one record have no fence between them. */
static inline void pgas_publish(void *target, const void *value, int64_t nbytes) {
    switch ((uintptr_t)target & (uintptr_t)(nbytes - 1) ? 0 : nbytes) {
#define X(width, word)                                                                             \
    case width:                                                                                    \
        __atomic_store_n((word *)target, (word)pgas_bits_load(value, width), __ATOMIC_RELEASE);    \
        break;
        PGAS_WIDTHS(X)
#undef X
    default: pgas_copy(target, value, nbytes);
    }
}

static inline int64_t pgas_bits_to_signed(uint64_t bits, int64_t size) {
    int64_t unused = 64 - 8 * size;
    return (int64_t)(bits << unused) >> unused;
}

static inline double pgas_bits_to_real(uint64_t bits, int64_t size) {
    union {
        float narrow;
        double wide;
    } real = {0};
    pgas_bits_store(&real, size, bits);
    return size == 4 ? real.narrow : real.wide;
}

static inline uint64_t pgas_bits_from_real(double real, int64_t size) {
    return size == 4 ? pgas_bits_load(&(float){(float)real}, 4) : pgas_bits_load(&real, 8);
}

static inline bool pgas_supports(pgas_type_t type, pgas_op_t op) {
    if (op < PGAS_FETCH) return type.size > 0;
    if (type.kind == 'f') return op < PGAS_AND && (type.size == 8 || type.size == 4);
    return (type.kind == 'i' || type.kind == 'u') && pgas_is_word(type.size);
}

static inline bool pgas_writes(pgas_op_t op) { return op != PGAS_GET && op != PGAS_FETCH; }

bool pgas_element_compare(pgas_type_t type, uint64_t left, pgas_cmp_t cmp, uint64_t right);

/* Sequentially consistent. The element is aligned, and its type supports the operation. */
uint64_t pgas_element_apply(void *element, pgas_op_t op, pgas_type_t type, uint64_t value,
                            uint64_t expected);

#endif
