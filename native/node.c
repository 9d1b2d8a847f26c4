/* How the PEs of a node learn that one of them has dropped out. */
#include <stdio.h>

#include "board.h"

int64_t pgas_node_board_nbytes(int32_t n_pes) {
    return (int64_t)(sizeof(struct pgas_board) + (size_t)n_pes * sizeof(pgas_bell_t));
}

void pgas_node_drop_out(pgas_node_t *node, bool orderly, const char *note) {
    struct pgas_board *board = node->board;
    (void)snprintf(board->bells[node->my_pe].note, PGAS_NOTE_CAPACITY, "%s", note);

    _Atomic uint64_t *first = orderly ? &board->exited : &board->failed;
    uint64_t mine = (uint64_t)node->generation << 32 | (uint32_t)node->my_pe;
    uint64_t seen = atomic_load(first);
    /* Losing this race means that another PE of the job came first. */
    if (!pgas_is_of_this_job(node, seen)) atomic_compare_exchange_strong(first, &seen, mine);
    for (int32_t pe = 0; pe < node->n_pes; pe++) pgas_bell_ring(node, pe, PGAS_ALL_TOPICS);
}

int32_t pgas_node_dropout(const pgas_node_t *node, const char **note) {
    uint64_t dropout = atomic_load(&node->board->failed);
    if (!pgas_is_of_this_job(node, dropout)) dropout = atomic_load(&node->board->exited);
    if (!pgas_is_of_this_job(node, dropout)) return -1;
    int32_t pe = (int32_t)(dropout & UINT32_MAX);
    *note = node->board->bells[pe].note;
    return pe;
}
