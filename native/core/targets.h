/* Checking a whole selection, on one PE or on each of many, with the rules of allocation.h. */
#ifndef PGAS_TARGETS_H
#define PGAS_TARGETS_H

#include "allocation.h"

/* The bytes that a selection spans, relative to its first element. */
typedef struct {
    int64_t start, nbytes, alignment;
    bool ragged; /* some stride is no multiple of the alignment */
} pgas_span_t;

pgas_status_t pgas_measure(const pgas_transfer_t *transfer, int32_t first_axis, pgas_span_t *span);
pgas_status_t pgas_check_transfer(const pgas_allocation_t *allocation, int64_t pe,
                                  const pgas_transfer_t *transfer, pgas_span_t *span);

static inline pgas_status_t pgas_check_span(const pgas_allocation_t *allocation, int64_t pe,
                                            int64_t offset, pgas_span_t span) {
    int64_t start = span.nbytes > 0 ? offset + span.start : 0;
    pgas_status_t status = pgas_check_range(allocation, pe, start, span.nbytes, span.alignment);
    return status == PGAS_OK && span.ragged ? PGAS_MISALIGNED : status;
}

static inline int64_t pgas_number_at(const pgas_column_t *column, int64_t target) {
    return __atomic_load_n(&column->numbers[target * column->step], __ATOMIC_RELAXED);
}

/* One target's checked PE and offset. Each number is read once, so a thread that changes the
 * index arrays meanwhile cannot send an access out of bounds. */
static inline pgas_status_t pgas_locate(const pgas_allocation_t *allocation,
                                        pgas_targets_t *targets, int64_t base_offset,
                                        pgas_span_t span, int64_t target, int64_t *pe,
                                        int64_t *offset) {
    *offset = base_offset;
    for (int32_t axis = 0; axis < targets->n_axes; axis++) {
        const pgas_column_t *column = &targets->axes[axis];
        int64_t position = pgas_position(column->length, pgas_number_at(column, target));
        if (position < 0) {
            targets->bad_target = target, targets->bad_axis = axis;
            return PGAS_BAD_INDEX;
        }
        *offset += position * column->stride;
    }
    *pe = pgas_number_at(&targets->pes, target);
    pgas_status_t status = pgas_check_span(allocation, *pe, *offset, span);
    if (status != PGAS_OK) targets->bad_target = target;
    return status;
}

#endif
