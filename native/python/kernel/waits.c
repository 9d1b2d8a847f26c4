/* Attempts at waits, `quiet` and `fence`. One that would have to sleep declines, and begins anew in
 * Python: there it serves this PE's other requests, and a hang report finds it. */
#include "kernel.h"

/* (a, cmp, value, index) */
static pgas_status_t look(const kernel_call_t *call, pgas_watch_t *watch, bool spin) {
    enum { ARRAY, CMP, GIVEN_VALUE, INDEX };
    const array_t *array = subject_of(&call->given[ARRAY]);
    pgas_transfer_t selected;
    char element[sizeof(npy_cdouble)];
    int cmp = argument_word(&call->given[CMP], cmp_names);
    if (cmp < 0 || !argument_select(array, &call->given[INDEX], &selected) ||
        transfer_nbytes(&selected) != array->type.size ||
        !argument_number(&call->given[GIVEN_VALUE], array->type, element))
        return PGAS_BROKEN_OFF;
    watch->allocation = &array->allocation->core, watch->quantifier = PGAS_ALL;
    watch->condition =
        (pgas_condition_t){array->type, cmp, pgas_bits_load(element, array->type.size)};
    watch->offset = selected.offset, watch->count = 1, watch->stride = 0;
    watch->values = watch->mask = NULL;
    pgas_status_t status = pgas_watch_begin(watch);
    return status == PGAS_OK ? watch->operation.kind->poll(&watch->operation, spin) : status;
}

verdict_t attempt_wait(const kernel_call_t *call) {
    pgas_watch_t watch;
    if (look(call, &watch, true) != PGAS_OK) return DECLINED;
    pgas_bits_store(call->result->data, call->result->size, watch.seen);
    return DONE;
}

verdict_t attempt_test(const kernel_call_t *call) {
    pgas_watch_t watch;
    pgas_status_t status = look(call, &watch, false);
    *(npy_bool *)call->result->data = status == PGAS_OK;
    return status == PGAS_OK || status == PGAS_PENDING ? DONE : DECLINED;
}

verdict_t attempt_fence(const kernel_call_t *call) {
    const team_t *team = subject_of(&call->given[0]);
    return pgas_check_open(&team->allocation->core) == PGAS_OK ? DONE : DECLINED;
}

bool pgas_kernel_quiet(const lease_t *lease) {
    const team_t *team = (team_t *)lease->subject;
    return !needs_python() && pgas_check_open(&team->allocation->core) == PGAS_OK &&
           completes_in_a_spin(PGAS_FOR_QUIET);
}
