#include "walk.h"

pgas_step_t pgas_step_along(const pgas_transfer_t *transfer, int32_t axis) {
    return (pgas_step_t){transfer->strides[axis], transfer->value.strides[axis],
                         transfer->expected.strides[axis], transfer->result.strides[axis]};
}

/* Whether one outer step is the same as a whole run of inner ones, for all four. */
static bool continues(pgas_step_t outer, pgas_step_t inner, int64_t length) {
    return outer.target == inner.target * length && outer.value == inner.value * length &&
           outer.expected == inner.expected * length && outer.result == inner.result * length;
}

void pgas_walk_plan(pgas_walk_t *walk, const pgas_transfer_t *transfer, int32_t first_axis) {
    int32_t ndim = 0;
    for (int32_t axis = first_axis; axis < transfer->ndim; axis++) {
        int64_t length = transfer->shape[axis];
        if (length == 1) continue;
        pgas_step_t step = pgas_step_along(transfer, axis);
        if (ndim > 0 && continues(walk->steps[ndim - 1], step, length))
            length *= walk->shape[--ndim];
        walk->shape[ndim] = length;
        walk->steps[ndim++] = step;
    }

    walk->op = transfer->op;
    walk->type = transfer->type;
    if (ndim > 0 && walk->op < PGAS_FETCH) {
        pgas_step_t last = walk->steps[ndim - 1];
        int64_t private_step = walk->op == PGAS_PUT ? last.value : last.result;
        if (last.target == walk->type.size && private_step == walk->type.size)
            walk->type.size *= walk->shape[--ndim];
    }
    walk->ndim = ndim;
}

/* With a constant size, the compiler makes each copy one load and one store. */
static inline void copy_each(char *to, int64_t to_step, const char *from, int64_t from_step,
                             int64_t length, int64_t size) {
    for (int64_t i = 0; i < length; i++) pgas_copy(to + i * to_step, from + i * from_step, size);
}

static void copy_row(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t length,
                     int64_t size) {
    switch (size) {
#define X(width, word)                                                                             \
    case width: copy_each(to, to_step, from, from_step, length, width); break;
        PGAS_WIDTHS(X)
#undef X
    default: copy_each(to, to_step, from, from_step, length, size);
    }
}

static void walk_row(const pgas_walk_t *walk, pgas_cursor_t at) {
    int64_t length = walk->shape[walk->ndim - 1];
    pgas_step_t step = walk->steps[walk->ndim - 1];
    if (walk->op >= PGAS_FETCH) {
        for (int64_t i = 0; i < length; i++, pgas_cursor_move(&at, step, 1))
            pgas_visit(walk->op, walk->type, at);
    } else if (at.value) {
        copy_row(at.target, step.target, at.value, step.value, length, walk->type.size);
    } else if (at.result) {
        copy_row(at.result, step.result, at.target, step.target, length, walk->type.size);
    }
}

void pgas_walk_axes(const pgas_walk_t *walk, pgas_cursor_t at) {
    int64_t position[PGAS_MAX_DIMS];
    memset(position, 0, (size_t)walk->ndim * sizeof *position);
    for (;;) {
        walk_row(walk, at);
        int32_t axis = walk->ndim - 2;
        for (; axis >= 0 && ++position[axis] == walk->shape[axis]; axis--) {
            pgas_cursor_move(&at, walk->steps[axis], 1 - walk->shape[axis]);
            position[axis] = 0;
        }
        if (axis < 0) return;
        pgas_cursor_move(&at, walk->steps[axis], 1);
    }
}
