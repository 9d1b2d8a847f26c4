/* Put, get and atomics within the node: check everything, move the data, ring the target. */
#include "targets.h"
#include "walk.h"

/* A finished transfer is ordered before whatever this PE does next. Even a later load must not
 * pass a put's stores, so that takes a full fence, which a ring needs too. Atomics bring theirs. */
static inline void complete(pgas_op_t op) {
    if (op == PGAS_PUT) atomic_thread_fence(memory_order_seq_cst);
    if (op == PGAS_GET) atomic_thread_fence(memory_order_acquire);
}

static inline pgas_status_t check(const pgas_allocation_t *allocation, int64_t pe, int64_t offset,
                                  int64_t nbytes, int64_t alignment) {
    pgas_status_t status = pgas_check_usable(allocation);
    if (status == PGAS_OK) status = pgas_check_range(allocation, pe, offset, nbytes, alignment);
    return status == PGAS_OK && !pgas_is_local(allocation, pe) ? PGAS_REMOTE : status;
}

pgas_status_t pgas_put(const pgas_allocation_t *allocation, int64_t pe, int64_t offset,
                       const void *value, int64_t nbytes) {
    pgas_status_t status = check(allocation, pe, offset, nbytes, 1);
    if (status != PGAS_OK) return status;
    pgas_publish(pgas_part(allocation, pe) + offset, value, nbytes);
    complete(PGAS_PUT);
    pgas_allocation_ring(allocation, pe);
    return PGAS_OK;
}

pgas_status_t pgas_get(const pgas_allocation_t *allocation, int64_t pe, int64_t offset,
                       void *result, int64_t nbytes) {
    pgas_status_t status = check(allocation, pe, offset, nbytes, 1);
    if (status != PGAS_OK) return status;
    pgas_copy(result, pgas_part(allocation, pe) + offset, nbytes);
    complete(PGAS_GET);
    return PGAS_OK;
}

pgas_status_t pgas_atomic(const pgas_allocation_t *allocation, int64_t pe, int64_t offset,
                          pgas_op_t op, pgas_type_t type, uint64_t value, uint64_t expected,
                          uint64_t *old) {
    if (!pgas_supports(type, op)) return PGAS_BAD_TYPE;
    pgas_status_t status = check(allocation, pe, offset, type.size, type.size);
    if (status != PGAS_OK) return status;
    *old = pgas_element_apply(pgas_part(allocation, pe) + offset, op, type, value, expected);
    if (pgas_writes(op)) pgas_allocation_ring(allocation, pe);
    return PGAS_OK;
}

pgas_status_t pgas_transfer(const pgas_allocation_t *allocation, int64_t pe,
                            const pgas_transfer_t *transfer) {
    pgas_span_t span;
    pgas_status_t status = pgas_check_transfer(allocation, pe, transfer, &span);
    if (status != PGAS_OK || span.nbytes == 0) return status;
    if (!pgas_is_local(allocation, pe)) return PGAS_REMOTE;
    pgas_walk_t walk;
    pgas_walk_plan(&walk, transfer, 0);
    pgas_walk(&walk, pgas_cursor_of(transfer, pgas_part(allocation, pe) + transfer->offset));
    complete(transfer->op);
    if (pgas_writes(transfer->op)) pgas_allocation_ring(allocation, pe);
    return PGAS_OK;
}

/* ---- Many targets ---- */

enum {
    BATCH = 1024,
    LOOK_AHEAD = 16, /* an atomic waits for its cache line, so the next ones' are asked for early */
};

static pgas_status_t sweep(const pgas_allocation_t *allocation, pgas_targets_t *targets,
                           const pgas_transfer_t *transfer, pgas_span_t span,
                           const pgas_walk_t *walk) {
    pgas_cursor_t at = pgas_cursor_of(transfer, allocation->base);
    pgas_step_t step = pgas_step_along(transfer, 0);
    char *addresses[BATCH];
    for (int64_t first = 0; first < transfer->shape[0]; first += BATCH) {
        int64_t count = transfer->shape[0] - first < BATCH ? transfer->shape[0] - first : BATCH;
        for (int64_t i = 0, pe, offset; i < count; i++) {
            pgas_status_t status =
                pgas_locate(allocation, targets, transfer->offset, span, first + i, &pe, &offset);
            if (status != PGAS_OK) return status;
            addresses[i] = pgas_part(allocation, pe) + offset;
        }
        for (int64_t i = 0; i < count; i++, pgas_cursor_move(&at, step, 1)) {
            if (i + LOOK_AHEAD < count) __builtin_prefetch(addresses[i + LOOK_AHEAD]);
            at.target = addresses[i];
            pgas_walk(walk, at);
        }
    }
    return PGAS_OK;
}

pgas_status_t pgas_transfer_many(const pgas_allocation_t *allocation, pgas_targets_t *targets,
                                 const pgas_transfer_t *transfer) {
    pgas_span_t span;
    pgas_status_t status = pgas_transfer_many_check(allocation, targets, transfer);
    if (status == PGAS_OK) status = pgas_measure(transfer, 1, &span);
    if (status != PGAS_OK || span.nbytes == 0) return status;
    if (allocation->spans_nodes) return PGAS_REMOTE;
    pgas_walk_t walk;
    pgas_walk_plan(&walk, transfer, 1);
    status = sweep(allocation, targets, transfer, span, &walk);
    complete(transfer->op);
    /* A needless ring is cheaper than keeping track of which members were written to. */
    if (pgas_writes(transfer->op)) pgas_allocation_ring_all(allocation);
    return status;
}
