/* A lock that spans nodes is one queue at its home PE, whose first waiter holds it. */
#include <stdlib.h>

#include "net.h"

static void tell(pgas_net_t *net, const region_t *region, int32_t pe, int64_t ticket,
                 int32_t verdict) {
    wire_record_t letter = {region->id, ticket, sizeof verdict, .op = PGAS_LETTER};
    if (requests_add_errand(net, pe, letter, &verdict) == PGAS_NO_MEMORY) net->starved = true;
}

static void join(pgas_net_t *net, region_t *region, int32_t pe, int64_t ticket, bool patient) {
    bool is_free = TAILQ_EMPTY(&region->waiters);
    if (region->deserter >= 0 || !(is_free || patient)) {
        tell(net, region, pe, ticket, region->deserter >= 0 ? region->deserter : PGAS_LOCK_TAKEN);
        return;
    }
    waiter_t *waiter = malloc(sizeof *waiter);
    if (waiter == NULL) {
        net->starved = true;
        return;
    }
    *waiter = (waiter_t){.pe = pe, .ticket = ticket};
    TAILQ_INSERT_TAIL(&region->waiters, waiter, in_queue);
    tell(net, region, pe, ticket, is_free ? PGAS_LOCK_GRANTED : PGAS_LOCK_QUEUED);
}

static void leave(pgas_net_t *net, region_t *region, int32_t pe, int64_t ticket) {
    waiter_t *waiter;
    TAILQ_FOREACH (waiter, &region->waiters, in_queue)
        if (waiter->pe == pe && waiter->ticket == ticket) break;
    if (waiter == NULL) return;
    const waiter_t *heir =
        waiter == TAILQ_FIRST(&region->waiters) ? TAILQ_NEXT(waiter, in_queue) : NULL;
    if (heir && region->deserter < 0) tell(net, region, heir->pe, heir->ticket, PGAS_LOCK_GRANTED);
    TAILQ_REMOVE(&region->waiters, waiter, in_queue);
    free(waiter);
}

static void desert(pgas_net_t *net, region_t *region, int32_t pe) {
    region->deserter = pe;
    const waiter_t *waiter;
    TAILQ_FOREACH (waiter, &region->waiters, in_queue)
        if (waiter->pe != pe) tell(net, region, waiter->pe, waiter->ticket, pe);
}

void lock_queue_serve(pgas_net_t *net, region_t *region, int32_t pe, pgas_errand_t errand,
                      int64_t ticket) {
    const waiter_t *holder = TAILQ_FIRST(&region->waiters);
    if (errand == PGAS_LOCK_ASK)
        tell(net, region, pe, ticket, holder ? holder->pe : -1);
    else if (errand == PGAS_LOCK_LEAVE)
        leave(net, region, pe, ticket);
    else if (errand == PGAS_LOCK_DESERT)
        desert(net, region, pe);
    else
        join(net, region, pe, ticket, errand == PGAS_LOCK_JOIN);
}
