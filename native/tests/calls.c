#include "../core/allocation.h"
#include "test.h"

void *own_part(const pgas_allocation_t *allocation) {
    return pgas_part(allocation, allocation->my_pe);
}

pgas_transfer_t row(pgas_op_t op, pgas_type_t type, int64_t offset, int64_t count, void *value,
                    void *result) {
    return (pgas_transfer_t){op,
                             type,
                             .ndim = 1,
                             .offset = offset,
                             .shape = {count},
                             .strides = {type.size},
                             .value = {value, {value ? type.size : 0}},
                             .result = {result, {result ? type.size : 0}}};
}

pgas_status_t start(const pgas_allocation_t *allocation, int32_t target, pgas_transfer_t transfer,
                    uint64_t *sequence) {
    *sequence = 0;
    pgas_status_t status = pgas_transfer(allocation, target, &transfer);
    if (status != PGAS_REMOTE) return status;
    pgas_sending_t sending = {.sequences = sequence};
    while ((status = pgas_net_transfer(allocation, target, &transfer, &sending)) == PGAS_PENDING)
        pgas_net_wait_for_room(allocation->node->net, target, FOR_EVER);
    return status;
}

pgas_status_t await_sequence(pe_t *pe, int32_t target, uint64_t sequence) {
    if (sequence == 0) return PGAS_OK;
    return AWAIT(pe, PGAS_NET_TOPIC, pgas_net_poll_sequence(pe->node.net, target, sequence, spin));
}

pgas_status_t transfer(pe_t *pe, const pgas_allocation_t *allocation, int32_t target,
                       pgas_transfer_t transfer) {
    uint64_t sequence;
    pgas_status_t status = start(allocation, target, transfer, &sequence);
    return status == PGAS_OK ? await_sequence(pe, target, sequence) : status;
}

uint64_t atomic(pe_t *pe, const pgas_allocation_t *allocation, int32_t target, int64_t offset,
                pgas_op_t op, uint64_t value) {
    uint64_t old = 0;
    pgas_status_t status = pgas_atomic(allocation, target, offset, op, U64, value, 0, &old);
    if (status == PGAS_REMOTE)
        status = transfer(pe, allocation, target, row(op, U64, offset, 1, &value, &old));
    CHECK_EQUAL(status, PGAS_OK);
    return old;
}

pgas_status_t await_word(pe_t *pe, const pgas_allocation_t *allocation, int64_t offset,
                         uint64_t value) {
    pgas_watch_t watch = {allocation, offset, U64, PGAS_EQ, .value = value};
    return AWAIT(pe, allocation->topic, pgas_watch_poll(&watch, spin));
}

pgas_status_t await_round(pe_t *pe) {
    return AWAIT(pe, pe->team.allocation->topic, pgas_round_poll(&pe->round, spin));
}

void barrier(pe_t *pe) {
    pgas_round_post(&pe->round, "", 0);
    CHECK_EQUAL(await_round(pe), PGAS_OK);
    pgas_round_end(&pe->round);
}
