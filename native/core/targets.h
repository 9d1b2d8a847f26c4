/* Lists of targets: checking them, and finding their addresses a batch at a time. */
#ifndef PGAS_TARGETS_H
#define PGAS_TARGETS_H

#include "allocation.h"

enum { PGAS_BATCH = 256 };

typedef struct {
    int64_t count;
    int64_t pes[PGAS_BATCH]; /* only if the list has PEs */
    int64_t offsets[PGAS_BATCH];
} pgas_batch_t;

static inline int64_t pgas_alignment_of(const pgas_transfer_t *transfer) {
    return transfer->op >= PGAS_FETCH ? transfer->type.size : 1;
}

/* pgas_transfer_check, less the next one. */
pgas_status_t pgas_transfer_check_but_numbers(pgas_transfer_t *transfer);
/* Every PE and every index. */
pgas_status_t pgas_targets_check(const pgas_transfer_t *transfer);
/* That no index can lead out of a part, and that those in the list lead to aligned elements. */
pgas_status_t pgas_targets_check_reach(const pgas_transfer_t *transfer);
/* The targets from `first` on. Each number is read once and checked again, so a thread that
 * changes the index arrays meanwhile cannot send an access out of bounds. */
pgas_status_t pgas_targets_locate(const pgas_transfer_t *transfer, int64_t first,
                                  pgas_batch_t *batch);

/* Targets on one PE at even distances, as a mask's often are */
typedef struct {
    int64_t count, offset, stride;
} pgas_row_t;

/* The row that starts at `first`, with the same care. Its count is 0 if there is no long one. */
pgas_row_t pgas_targets_find_row(const pgas_transfer_t *transfer, int64_t first);

static inline int64_t pgas_batch_pe(const pgas_transfer_t *transfer, const pgas_batch_t *batch,
                                    int64_t i) {
    return transfer->targets->pes.numbers ? batch->pes[i] : transfer->pe;
}

#endif
