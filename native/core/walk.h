/* Walks a strided selection and the private buffers that go with it, element by element. */
#ifndef PGAS_WALK_H
#define PGAS_WALK_H

#include "element.h"

/* Four things that move together: pointers to the current elements, or steps between them. */
typedef struct {
    char *target, *value, *expected, *result;
} pgas_cursor_t;

typedef struct {
    int64_t target, value, expected, result;
} pgas_step_t;

typedef struct {
    pgas_op_t op;
    pgas_type_t type; /* for a put or a get, the size grows to cover contiguous runs */
    int32_t ndim;
    int64_t shape[PGAS_MAX_DIMS];
    pgas_step_t steps[PGAS_MAX_DIMS];
} pgas_walk_t;

pgas_step_t pgas_step_along(const pgas_transfer_t *transfer, int32_t axis);

/* Plans the axes from `first_axis` on, of which none is empty. */
void pgas_walk_plan(pgas_walk_t *walk, const pgas_transfer_t *transfer, int32_t first_axis);
void pgas_walk_axes(const pgas_walk_t *walk, pgas_cursor_t at);

static inline pgas_cursor_t pgas_cursor_of(const pgas_transfer_t *transfer, char *target) {
    return (pgas_cursor_t){target, transfer->value.data, transfer->expected.data,
                           transfer->result.data};
}

/* An unused buffer stays NULL. */
static inline void pgas_cursor_move(pgas_cursor_t *at, pgas_step_t step, int64_t count) {
    at->target += step.target * count;
    if (at->value) at->value += step.value * count;
    if (at->expected) at->expected += step.expected * count;
    if (at->result) at->result += step.result * count;
}

static inline void pgas_visit(pgas_op_t op, pgas_type_t type, pgas_cursor_t at) {
    if (op >= PGAS_FETCH) {
        uint64_t value = at.value ? pgas_bits_load(at.value, type.size) : 0;
        uint64_t expected = at.expected ? pgas_bits_load(at.expected, type.size) : 0;
        uint64_t old = pgas_element_apply(at.target, op, type, value, expected);
        if (at.result) pgas_bits_store(at.result, type.size, old);
    } else if (at.value) {
        pgas_publish(at.target, at.value, type.size);
    } else if (at.result) {
        pgas_copy(at.result, at.target, type.size);
    }
}

static inline void pgas_walk(const pgas_walk_t *walk, pgas_cursor_t at) {
    if (walk->ndim == 0)
        pgas_visit(walk->op, walk->type, at);
    else
        pgas_walk_axes(walk, at);
}

#endif
