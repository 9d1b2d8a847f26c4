/* The plan for values that have come with the calls: each member works out its own result. */
#include "schedule.h"

/* In a buffer of its own, so that the loops that `combine` picks are the same on every member. */
static void fold(pgas_schedule_t *schedule, int64_t n_terms) {
    const char *const *terms = schedule->collective->carried;
    int64_t nbytes,
        offset = next_window(schedule, schedule->collective->nbytes, WINDOW_NBYTES, &nbytes);
    if (n_terms == 0) {
        fill(schedule, offset, nbytes);
        return;
    }
    const char *total = terms[0] + offset;
    for (int64_t pe = 1; pe < n_terms; pe++) {
        combine(schedule, work_buffer(schedule, 0), total, terms[pe] + offset, nbytes);
        total = work_buffer(schedule, 0);
    }
    copy(schedule, in_result(offset), in_memory(total), nbytes);
}

void plan_carried(pgas_schedule_t *schedule) {
    const pgas_collective_t *collective = schedule->collective;
    const char *const *blocks = collective->carried;
    int64_t me = schedule->team->allocation->my_pe, n_pes = schedule->team->allocation->n_pes;
    schedule->is_last_window = true;
    if (!collective->has_result) return;
    switch (collective->pattern) {
    case PGAS_BROADCAST:
        copy(schedule, in_result(0), in_memory(blocks[collective->root]), collective->nbytes);
        break;
    case PGAS_COLLECT:
    case PGAS_DEAL:
        for (int64_t pe = 0; pe < n_pes; pe++)
            copy(schedule, in_result(collective->received[pe]), in_memory(blocks[pe]),
                 length_at(collective->received, pe));
        break;
    case PGAS_REDUCE: fold(schedule, n_pes); break;
    case PGAS_SCAN: fold(schedule, me + 1); break;
    case PGAS_EXCLUSIVE_SCAN: fold(schedule, me);
    }
}
