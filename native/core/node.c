/* How the PEs of a node learn that a PE has dropped out. */
#include <stdio.h>

#include "board.h"

int64_t pgas_node_board_nbytes(int32_t n_pes) {
    return (int64_t)(sizeof(struct pgas_board) + (size_t)n_pes * sizeof(pgas_bell_t));
}

void pgas_node_drop_out(pgas_node_t *node, int32_t world_pe, bool orderly, const char *note) {
    struct pgas_board *board = node->board;
    _Atomic uint64_t *first = orderly ? &board->exited : &board->failed;
    uint64_t seen = atomic_load(first);
    if (pgas_is_of_this_job(node, seen) || pgas_peer_failed(node)) return;

    pgas_bell_t *bell = &board->bells[node->my_pe];
    pgas_dropout_t *own = orderly ? &bell->exit : &bell->failure;
    own->pe = world_pe;
    (void)snprintf(own->note, PGAS_NOTE_CAPACITY, "%s", note);
    /* Losing this race means that another PE of the job came first. */
    uint64_t mine = (uint64_t)node->generation << 32 | (uint32_t)node->my_pe;
    atomic_compare_exchange_strong(first, &seen, mine);
    for (int32_t pe = 0; pe < node->n_pes; pe++) pgas_bell_ring(node, pe, PGAS_ALL_TOPICS);
}

bool pgas_node_has_failed(const pgas_node_t *node) { return pgas_peer_failed(node); }

int32_t pgas_node_dropout(const pgas_node_t *node, const char **note) {
    uint64_t dropout = atomic_load(&node->board->failed);
    bool orderly = !pgas_is_of_this_job(node, dropout);
    if (orderly) dropout = atomic_load(&node->board->exited);
    if (!pgas_is_of_this_job(node, dropout)) return -1;
    const pgas_bell_t *bell = &node->board->bells[dropout & UINT32_MAX];
    const pgas_dropout_t *first = orderly ? &bell->exit : &bell->failure;
    *note = first->note;
    return first->pe;
}
