#include "../core/block.h"
#include "test.h"

void *own_part(const pgas_block_t *block) { return pgas_part(block, block->my_pe); }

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

pgas_status_t start(const pgas_block_t *block, int32_t target, pgas_transfer_t transfer,
                    uint64_t *mark) {
    *mark = 0;
    pgas_status_t status = pgas_transfer(block, target, &transfer);
    if (status != PGAS_REMOTE) return status;
    pgas_sending_t sending = {.marks = mark};
    while ((status = pgas_net_transfer(block, target, &transfer, &sending)) == PGAS_PENDING)
        pgas_net_wait_for_room(block->node->net, target, FOR_EVER);
    return status;
}

pgas_status_t await_mark(pe_t *pe, int32_t target, uint64_t mark) {
    if (mark == 0) return PGAS_OK;
    return AWAIT(pe, PGAS_NET_TOPIC, pgas_net_poll_mark(pe->node.net, target, mark, spin));
}

pgas_status_t transfer(pe_t *pe, const pgas_block_t *block, int32_t target,
                       pgas_transfer_t transfer) {
    uint64_t mark;
    pgas_status_t status = start(block, target, transfer, &mark);
    return status == PGAS_OK ? await_mark(pe, target, mark) : status;
}

uint64_t atomic(pe_t *pe, const pgas_block_t *block, int32_t target, int64_t offset, pgas_op_t op,
                uint64_t value) {
    uint64_t old = 0;
    pgas_status_t status = pgas_atomic(block, target, offset, op, U64, value, 0, &old);
    if (status == PGAS_REMOTE)
        status = transfer(pe, block, target, row(op, U64, offset, 1, &value, &old));
    CHECK_EQUAL(status, PGAS_OK);
    return old;
}

pgas_status_t await_word(pe_t *pe, const pgas_block_t *block, int64_t offset, uint64_t value) {
    pgas_watch_t watch = {block, offset, U64, PGAS_EQ, .value = value};
    return AWAIT(pe, block->topic, pgas_watch_poll(&watch, spin));
}

pgas_status_t await_round(pe_t *pe) {
    return AWAIT(pe, pe->team.block->topic, pgas_round_poll(&pe->round, spin));
}

void barrier(pe_t *pe) {
    pgas_round_post(&pe->round, "", 0);
    CHECK_EQUAL(await_round(pe), PGAS_OK);
    pgas_round_end(&pe->round);
}
