/* Put, get and atomics: check everything, move the data, ring the target. */
#include "block.h"
#include "walk.h"

/* A finished transfer is ordered before whatever this PE does next. Even a later load must not
 * pass a put's stores, so that takes a full fence, which a ring needs too. Atomics bring theirs. */
static inline void complete(pgas_op_t op) {
    if (op == PGAS_PUT) atomic_thread_fence(memory_order_seq_cst);
    if (op == PGAS_GET) atomic_thread_fence(memory_order_acquire);
}

static inline bool writes(pgas_op_t op) { return op != PGAS_GET && op != PGAS_FETCH; }

static inline pgas_status_t check(const pgas_block_t *block, int64_t pe, int64_t offset,
                                  int64_t nbytes, int64_t alignment) {
    pgas_status_t status = pgas_check_usable(block);
    return status != PGAS_OK ? status : pgas_check_range(block, pe, offset, nbytes, alignment);
}

pgas_status_t pgas_put(const pgas_block_t *block, int64_t pe, int64_t offset, const void *value,
                       int64_t nbytes) {
    pgas_status_t status = check(block, pe, offset, nbytes, 1);
    if (status != PGAS_OK) return status;
    pgas_copy(pgas_part(block, pe) + offset, value, nbytes);
    complete(PGAS_PUT);
    pgas_block_ring(block, pe);
    return PGAS_OK;
}

pgas_status_t pgas_get(const pgas_block_t *block, int64_t pe, int64_t offset, void *result,
                       int64_t nbytes) {
    pgas_status_t status = check(block, pe, offset, nbytes, 1);
    if (status != PGAS_OK) return status;
    pgas_copy(result, pgas_part(block, pe) + offset, nbytes);
    complete(PGAS_GET);
    return PGAS_OK;
}

pgas_status_t pgas_atomic(const pgas_block_t *block, int64_t pe, int64_t offset, pgas_op_t op,
                          pgas_type_t type, uint64_t value, uint64_t expected, uint64_t *old) {
    if (!pgas_supports(type, op)) return PGAS_BAD_TYPE;
    pgas_status_t status = check(block, pe, offset, type.size, type.size);
    if (status != PGAS_OK) return status;
    *old = pgas_element_apply(pgas_part(block, pe) + offset, op, type, value, expected);
    if (writes(op)) pgas_block_ring(block, pe);
    return PGAS_OK;
}

/* ---- Strided selections ---- */

/* The bytes that a selection spans, relative to its first element. */
typedef struct {
    int64_t start, nbytes, alignment;
    bool ragged; /* some stride is no multiple of the alignment */
} span_t;

static pgas_status_t measure(const pgas_transfer_t *transfer, int32_t first_axis, span_t *span) {
    if (!pgas_supports(transfer->type, transfer->op)) return PGAS_BAD_TYPE;
    int64_t size = transfer->type.size;
    *span = (span_t){.nbytes = size, .alignment = transfer->op >= PGAS_FETCH ? size : 1};
    for (int32_t axis = first_axis; axis < transfer->ndim; axis++) {
        if (transfer->shape[axis] == 0) {
            *span = (span_t){.alignment = 1};
            break;
        }
        int64_t reach = (transfer->shape[axis] - 1) * transfer->strides[axis];
        if (reach < 0) span->start += reach;
        span->nbytes += reach < 0 ? -reach : reach;
        if (reach != 0 && transfer->strides[axis] % span->alignment != 0) span->ragged = true;
    }
    return PGAS_OK;
}

static inline pgas_status_t check_span(const pgas_block_t *block, int64_t pe, int64_t offset,
                                       span_t span) {
    int64_t start = span.nbytes > 0 ? offset + span.start : 0;
    pgas_status_t status = pgas_check_range(block, pe, start, span.nbytes, span.alignment);
    return status == PGAS_OK && span.ragged ? PGAS_MISALIGNED : status;
}

static pgas_status_t check_one(const pgas_block_t *block, int64_t pe,
                               const pgas_transfer_t *transfer, span_t *span) {
    pgas_status_t status = pgas_check_usable(block);
    if (status == PGAS_OK) status = measure(transfer, 0, span);
    return status != PGAS_OK ? status : check_span(block, pe, transfer->offset, *span);
}

static pgas_cursor_t start_of(const pgas_transfer_t *transfer, char *target) {
    return (pgas_cursor_t){target, transfer->value.data, transfer->expected.data,
                           transfer->result.data};
}

pgas_status_t pgas_transfer_check(const pgas_block_t *block, int64_t pe,
                                  const pgas_transfer_t *transfer) {
    return check_one(block, pe, transfer, &(span_t){0});
}

pgas_status_t pgas_transfer(const pgas_block_t *block, int64_t pe,
                            const pgas_transfer_t *transfer) {
    span_t span;
    pgas_status_t status = check_one(block, pe, transfer, &span);
    if (status != PGAS_OK || span.nbytes == 0) return status;
    pgas_walk_t walk;
    pgas_walk_plan(&walk, transfer, 0);
    pgas_walk(&walk, start_of(transfer, pgas_part(block, pe) + transfer->offset));
    complete(transfer->op);
    if (writes(transfer->op)) pgas_block_ring(block, pe);
    return PGAS_OK;
}

/* ---- Many targets ---- */

enum {
    BATCH = 1024,
    LOOK_AHEAD = 16, /* an atomic waits for its cache line, so the next ones' are asked for early */
};

static inline int64_t number_at(const pgas_column_t *column, int64_t target) {
    return __atomic_load_n(&column->numbers[target * column->step], __ATOMIC_RELAXED);
}

/* Turns a batch of targets into checked addresses. Each number is read once, so a thread that
 * changes the index arrays meanwhile cannot send an access out of bounds. */
static pgas_status_t locate(const pgas_block_t *block, pgas_targets_t *targets, int64_t base_offset,
                            span_t span, int64_t first, int64_t count, char **addresses) {
    for (int64_t i = 0; i < count; i++) {
        int64_t offset = base_offset;
        for (int32_t axis = 0; axis < targets->n_axes; axis++) {
            const pgas_column_t *column = &targets->axes[axis];
            int64_t position = pgas_position(column->length, number_at(column, first + i));
            if (position < 0) {
                targets->bad_target = first + i, targets->bad_axis = axis;
                return PGAS_BAD_INDEX;
            }
            offset += position * column->stride;
        }
        int64_t pe = number_at(&targets->pes, first + i);
        pgas_status_t status = check_span(block, pe, offset, span);
        if (status != PGAS_OK) {
            targets->bad_target = first + i;
            return status;
        }
        addresses[i] = pgas_part(block, pe) + offset;
    }
    return PGAS_OK;
}

/* Goes through all targets, and without a walk only checks them. */
static pgas_status_t sweep(const pgas_block_t *block, pgas_targets_t *targets,
                           const pgas_transfer_t *transfer, span_t span, const pgas_walk_t *walk) {
    pgas_cursor_t at = start_of(transfer, block->base);
    pgas_step_t step = pgas_step_along(transfer, 0);
    char *addresses[BATCH];
    for (int64_t first = 0; first < transfer->shape[0]; first += BATCH) {
        int64_t count = transfer->shape[0] - first < BATCH ? transfer->shape[0] - first : BATCH;
        pgas_status_t status =
            locate(block, targets, transfer->offset, span, first, count, addresses);
        if (status != PGAS_OK) return status;
        for (int64_t i = 0; walk && i < count; i++, pgas_cursor_move(&at, step, 1)) {
            if (i + LOOK_AHEAD < count) __builtin_prefetch(addresses[i + LOOK_AHEAD]);
            at.target = addresses[i];
            pgas_walk(walk, at);
        }
    }
    return PGAS_OK;
}

static pgas_status_t check_many(const pgas_block_t *block, pgas_targets_t *targets,
                                const pgas_transfer_t *transfer, span_t *span) {
    pgas_status_t status = pgas_check_usable(block);
    if (status == PGAS_OK) status = measure(transfer, 1, span);
    return status != PGAS_OK ? status : sweep(block, targets, transfer, *span, NULL);
}

pgas_status_t pgas_transfer_many_check(const pgas_block_t *block, pgas_targets_t *targets,
                                       const pgas_transfer_t *transfer) {
    return check_many(block, targets, transfer, &(span_t){0});
}

pgas_status_t pgas_transfer_many(const pgas_block_t *block, pgas_targets_t *targets,
                                 const pgas_transfer_t *transfer) {
    span_t span;
    pgas_status_t status = check_many(block, targets, transfer, &span);
    if (status != PGAS_OK || span.nbytes == 0) return status;
    pgas_walk_t walk;
    pgas_walk_plan(&walk, transfer, 1);
    status = sweep(block, targets, transfer, span, &walk);
    complete(transfer->op);
    /* A needless ring is cheaper than keeping track of which members were written to. */
    if (writes(transfer->op)) pgas_block_ring_all(block);
    return status;
}
