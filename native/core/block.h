/* The checks that stand between a caller and symmetric memory. Nothing else in the core
 * decides whether an access is allowed. */
#ifndef PGAS_BLOCK_H
#define PGAS_BLOCK_H

#include "board.h"

static inline pgas_status_t pgas_check_open(const pgas_block_t *block) {
    if (block->node->forked) return PGAS_FORKED;
    return __atomic_load_n(&block->state, __ATOMIC_RELAXED);
}

static inline pgas_status_t pgas_check_usable(const pgas_block_t *block) {
    pgas_status_t status = pgas_check_open(block);
    return status == PGAS_OK && pgas_peer_failed(block->node) ? PGAS_PEER_FAILED : status;
}

static inline bool pgas_is_member(const pgas_block_t *block, int64_t pe) {
    return pe >= 0 && pe < block->n_pes;
}

static inline int64_t pgas_position(int64_t length, int64_t index) {
    int64_t position = index < 0 ? index + length : index;
    return position >= 0 && position < length ? position : -1;
}

/* Parts start on cache lines, so an offset is aligned exactly when its address is. `alignment`
 * is a power of two. */
static inline pgas_status_t pgas_check_bytes(int64_t part_nbytes, int64_t offset, int64_t nbytes,
                                             int64_t alignment) {
    if (offset < 0 || nbytes < 0 || offset > part_nbytes - nbytes) return PGAS_BAD_INDEX;
    return offset & (alignment - 1) ? PGAS_MISALIGNED : PGAS_OK;
}

static inline pgas_status_t pgas_check_range(const pgas_block_t *block, int64_t pe, int64_t offset,
                                             int64_t nbytes, int64_t alignment) {
    if (!pgas_is_member(block, pe)) return PGAS_BAD_PE;
    return pgas_check_bytes(block->nbytes, offset, nbytes, alignment);
}

static inline bool pgas_is_local(const pgas_block_t *block, int64_t pe) {
    return block->parts[pe] >= 0;
}

/* These two take a member on this node. */

static inline char *pgas_part(const pgas_block_t *block, int64_t pe) {
    return block->base + block->parts[pe] * block->stride;
}

static inline void pgas_block_ring(const pgas_block_t *block, int64_t pe) {
    pgas_bell_ring(block->node, block->node_pes[block->parts[pe]], block->topic);
}

static inline void pgas_block_ring_all(const pgas_block_t *block) {
    for (int64_t part = 0; part < block->n_parts; part++)
        pgas_bell_ring(block->node, block->node_pes[part], block->topic);
}

#endif
