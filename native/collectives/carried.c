/* Values that have come with the calls. Each member works out its own result at once, and since it
 * waits for nobody, it needs no list of steps. */
#include <string.h>

#include "schedule.h"

static bool deliver(pgas_collective_t *collective, int64_t offset, const char *from,
                    int64_t nbytes) {
    if (nbytes == 0) return true;
    if (collective->result == NULL) return collective->store(collective, offset, from, nbytes);
    memcpy(collective->result + offset, from, (size_t)nbytes);
    return true;
}

/* In a buffer of its own, so that the loops that `combine` picks are the same on every member. */
static bool fold(pgas_schedule_t *schedule, int64_t n_terms, int64_t start, int64_t stop) {
    pgas_collective_t *collective = schedule->collective;
    const char *const *terms = collective->carried;
    char *buffer = work_buffer(schedule, 0);
    for (int64_t offset = start, nbytes; offset < stop; offset += nbytes) {
        nbytes =
            stop - offset <= WINDOW_NBYTES ? stop - offset : whole_units(schedule, WINDOW_NBYTES);
        const char *total = n_terms > 0 ? terms[0] + offset : buffer;
        if (n_terms == 0) repeat_identity(collective, buffer, nbytes);
        for (int64_t pe = 1; pe < n_terms; pe++, total = buffer)
            collective->combine(collective, buffer, total, terms[pe] + offset,
                                nbytes / collective->unit);
        if (!deliver(collective, offset - start, total, nbytes)) return false;
    }
    return true;
}

bool run_carried(pgas_schedule_t *schedule) {
    pgas_collective_t *collective = schedule->collective;
    const int64_t *own = collective->sent, *edges = collective->received;
    int64_t me = schedule->team->allocation->my_pe, n_pes = schedule->team->allocation->n_pes;
    if (!collective->has_result) return true;
    switch (collective->pattern) {
    case PGAS_BROADCAST:
        return deliver(collective, 0, collective->carried[collective->root], collective->nbytes);
    case PGAS_REDUCE:
        return fold(schedule, n_pes, own ? own[me] : 0, own ? own[me + 1] : collective->nbytes);
    case PGAS_SCAN: return fold(schedule, me + 1, 0, collective->nbytes);
    case PGAS_EXCLUSIVE_SCAN: return fold(schedule, me, 0, collective->nbytes);
    case PGAS_COLLECT:
    case PGAS_DEAL:
        for (int64_t pe = 0; pe < n_pes; pe++)
            if (!deliver(collective, edges[pe], collective->carried[pe], length_at(edges, pe)))
                return false;
    }
    return true;
}
