/* Waiting for one element of this PE's memory to meet a condition. */
#include "allocation.h"
#include "element.h"
#include "spin.h"

static pgas_status_t poll(void *subject) {
    pgas_watch_t *watch = subject;
    const pgas_allocation_t *allocation = watch->allocation;
    bool hopeless = pgas_peer_dropped_out(allocation->node);
    char *element = pgas_part(allocation, allocation->my_pe) + watch->offset;
    watch->seen = pgas_element_apply(element, PGAS_FETCH, watch->type, 0, 0);
    if (pgas_element_compare(watch->type, watch->seen, watch->cmp, watch->value)) return PGAS_OK;
    return hopeless ? PGAS_PEER_FAILED : PGAS_PENDING;
}

pgas_status_t pgas_watch_poll(pgas_watch_t *watch, bool spin) {
    const pgas_allocation_t *allocation = watch->allocation;
    if (!pgas_supports(watch->type, PGAS_FETCH)) return PGAS_BAD_TYPE;
    pgas_status_t status = pgas_check_open(allocation);
    if (status != PGAS_OK) return status;
    int64_t size = watch->type.size;
    status = pgas_check_range(allocation, allocation->my_pe, watch->offset, size, size);
    return status != PGAS_OK ? status : pgas_poll(allocation->node, poll, watch, spin);
}
