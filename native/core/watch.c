/* Waiting for one element of this PE's memory to meet a condition. */
#include "block.h"
#include "element.h"
#include "spin.h"

static pgas_status_t look(void *subject) {
    pgas_watch_t *watch = subject;
    const pgas_block_t *block = watch->block;
    bool hopeless = pgas_peer_dropped_out(block->node);
    char *element = pgas_part(block, block->my_pe) + watch->offset;
    watch->seen = pgas_element_apply(element, PGAS_FETCH, watch->type, 0, 0);
    if (pgas_element_compare(watch->type, watch->seen, watch->cmp, watch->value)) return PGAS_OK;
    return hopeless ? PGAS_PEER_FAILED : PGAS_PENDING;
}

pgas_status_t pgas_watch_poll(pgas_watch_t *watch, bool spin) {
    const pgas_block_t *block = watch->block;
    if (!pgas_supports(watch->type, PGAS_FETCH)) return PGAS_BAD_TYPE;
    pgas_status_t status = pgas_check_open(block);
    if (status != PGAS_OK) return status;
    int64_t size = watch->type.size;
    status = pgas_check_range(block, block->my_pe, watch->offset, size, size);
    return status != PGAS_OK ? status : pgas_poll(block->node, look, watch, spin);
}
