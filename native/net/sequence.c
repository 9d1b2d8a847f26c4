/* Waiting for requests to finish, and for the room that they leave. */
#include "../core/spin.h"
#include "net.h"

typedef struct {
    const peer_t *peer;
    uint64_t sequence;
} awaited_t;

static pgas_status_t poll_sequence(void *subject) {
    const peer_t *peer = ((const awaited_t *)subject)->peer;
    uint64_t sequence = ((const awaited_t *)subject)->sequence;
    bool finished = peer->n_finished >= sequence;
    if (finished && (sequence < peer->first_failed || sequence > peer->last_failed)) return PGAS_OK;
    if (pgas_peer_failed(peer->net->node)) return PGAS_PEER_FAILED;
    return finished ? PGAS_PEER_LOST : PGAS_PENDING;
}

bool pgas_net_has_finished(const pgas_net_t *net, int32_t pe, uint64_t sequence) {
    return sequence == 0 || net->peers[pe]->n_finished >= sequence;
}

pgas_status_t pgas_net_poll_sequence(pgas_net_t *net, int32_t pe, uint64_t sequence, bool spin) {
    if (net->node->forked) return PGAS_FORKED;
    if (sequence == 0) return PGAS_OK;
    return pgas_poll(net->node, poll_sequence, &(awaited_t){net->peers[pe], sequence}, spin);
}

int64_t pgas_net_unfinished(pgas_net_t *net, pgas_scope_t scope, uint64_t *pairs,
                            int64_t capacity) {
    if (net_enter(net) != PGAS_OK) return 0;
    int64_t count = 0;
    const peer_t *peer;
    LIST_FOREACH (peer, &net->busy, in_busy) {
        uint64_t sequence = scope == PGAS_LETTERS_TOO ? peer->n_made : peer->sequences[scope];
        if (sequence <= peer->n_finished) continue;
        if (count < capacity)
            pairs[2 * count] = (uint64_t)peer->pe, pairs[2 * count + 1] = sequence;
        count++;
    }
    requests_flush(net);
    net_leave(net);
    return count;
}

static pgas_status_t poll_for_room(void *subject) {
    const peer_t *peer = subject;
    if (pgas_peer_failed(peer->net->node)) return PGAS_PEER_FAILED;
    return requests_have_room(peer->net, peer) ? PGAS_OK : PGAS_PENDING;
}

void pgas_net_wait_for_room(pgas_net_t *net, int32_t pe, double seconds) {
    if (pgas_poll(net->node, poll_for_room, net->peers[pe], true) != PGAS_PENDING) return;
    uint32_t rings = pgas_bell_arm_thread(net->node, PGAS_NET_TOPIC);
    if (poll_for_room(net->peers[pe]) == PGAS_PENDING) pgas_bell_sleep(net->node, rings, seconds);
}
