/* Regions: this PE's parts of the allocations that span nodes. */
#include <search.h>
#include <stdlib.h>

#include "net.h"

static int compare(const void *left, const void *right) {
    uint64_t a = ((const region_t *)left)->id, b = ((const region_t *)right)->id;
    return (a > b) - (a < b);
}

static region_t *look_up(const pgas_net_t *net, uint64_t id) {
    region_t **found = tfind(&(region_t){.id = id}, &net->regions, compare);
    return found ? *found : NULL;
}

region_t *region_find(pgas_net_t *net, uint64_t id) {
    if (net->latest_region == NULL || net->latest_region->id != id)
        net->latest_region = look_up(net, id);
    return net->latest_region && !net->latest_region->withdrawn ? net->latest_region : NULL;
}

void region_free(void *subject) {
    region_t *region = subject;
    letters_discard(region, INT64_MAX);
    for (waiter_t *waiter = TAILQ_FIRST(&region->waiters), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, in_queue);
        free(waiter);
    }
    free(region);
}

pgas_status_t pgas_net_expose(pgas_net_t *net, uint64_t id, uint64_t topic, char *base,
                              int64_t nbytes) {
    pgas_status_t status = net_enter(net);
    if (status != PGAS_OK) return status;
    region_t *region = malloc(sizeof *region);
    if (region) {
        *region = (region_t){id, topic, base, nbytes, .deserter = -1};
        TAILQ_INIT(&region->mailbox);
        TAILQ_INIT(&region->waiters);
    }
    if (region == NULL || tsearch(region, &net->regions, compare) == NULL) {
        free(region);
        status = PGAS_NO_MEMORY;
    }
    net_leave(net);
    return status;
}

bool pgas_net_withdraw(pgas_net_t *net, uint64_t id) {
    if (net_enter(net) != PGAS_OK) return true;
    region_t *region = look_up(net, id);
    bool is_idle = region == NULL || region->bulk_under_way == 0;
    if (region) region->withdrawn = true;
    if (region && is_idle) {
        tdelete(region, &net->regions, compare);
        net->latest_region = NULL;
        region_free(region);
    }
    net_leave(net);
    return is_idle;
}
