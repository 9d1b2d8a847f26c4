/* The board: the node's shared control memory, and the checks and rings that read it. */
#ifndef PGAS_BOARD_H
#define PGAS_BOARD_H

#include <stdalign.h>
#include <stdatomic.h>

#include "pgas.h"

#define PGAS_CACHE_LINE 64
#define PGAS_ALL_TOPICS UINT64_MAX

typedef struct {
    int32_t pe; /* of the world, on any node */
    char note[PGAS_NOTE_CAPACITY];
} pgas_dropout_t;

typedef struct {
    /* The owner sets topics before it sleeps; whoever rings clears them. */
    alignas(PGAS_CACHE_LINE) _Atomic uint64_t loop_topics;
    _Atomic uint64_t thread_topics;
    _Atomic uint32_t rings; /* the futex that the owner's threads sleep on */
    /* The owner writes one before it publishes its number in `failed` or `exited`. There are two,
     * since others may still be reading of an exit when a failure follows. */
    alignas(PGAS_CACHE_LINE) pgas_dropout_t failure;
    pgas_dropout_t exit;
} pgas_bell_t;

struct pgas_board {
    /* generation << 32 | pe, of the first to know of a dropout. Every transfer reads `failed`. */
    alignas(PGAS_CACHE_LINE) _Atomic uint64_t failed;
    _Atomic uint64_t exited;
    alignas(PGAS_CACHE_LINE) _Atomic int64_t claimed;
    _Atomic int64_t promised;
    pgas_bell_t bells[];
};

static inline bool pgas_is_of_this_job(const pgas_node_t *node, uint64_t dropout) {
    return dropout >> 32 == node->generation;
}

static inline bool pgas_peer_failed(const pgas_node_t *node) {
    return pgas_is_of_this_job(node, atomic_load(&node->board->failed));
}

/* A wait reads this before it looks at memory, so that it sees all that the dropout wrote. */
static inline bool pgas_peer_dropped_out(const pgas_node_t *node) {
    return pgas_peer_failed(node) || pgas_is_of_this_job(node, atomic_load(&node->board->exited));
}

bool pgas_bell_is_armed(const pgas_node_t *node);
void pgas_bell_force_own(const pgas_node_t *node);
void pgas_bell_wake(const pgas_node_t *node, int32_t pe, uint64_t topics);

/* The caller has stored and then fenced fully. Its partner is the fence after arming: either
 * the sleeper's last poll sees the store, or these loads see the sleeper. */
static inline void pgas_bell_ring(const pgas_node_t *node, int32_t pe, uint64_t topics) {
    pgas_bell_t *bell = &node->board->bells[pe];
    if ((atomic_load(&bell->loop_topics) | atomic_load(&bell->thread_topics)) & topics)
        pgas_bell_wake(node, pe, topics);
}

#endif
