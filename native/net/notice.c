/* How the news that a PE has dropped out reaches every node: whoever learns it writes it on the
 * node's board, and passes it on, once, to a few relays. */
#include <stdio.h>

#include "net.h"

bool notice_describe(const pgas_net_t *net, wire_notice_t *notice) {
    *notice = (wire_notice_t){net->node->generation, .orderly = !pgas_peer_failed(net->node)};
    const char *note;
    notice->pe = pgas_node_dropout(net->node, &note);
    if (notice->pe >= 0) (void)snprintf(notice->note, sizeof notice->note, "%s", note);
    return notice->pe >= 0;
}

void notice_pass_on(pgas_net_t *net) {
    wire_notice_t notice;
    if (net->n_relays == 0 || !notice_describe(net, &notice)) return;
    uint64_t news = 2 * (uint64_t)notice.generation + !notice.orderly;
    if (news <= net->latest_news) return;
    net->latest_news = news;
    wire_record_t record = {.size = sizeof notice, .op = WIRE_NOTICE};
    for (int32_t i = 0; i < net->n_relays; i++)
        requests_add_control(net, net->relays[i], record, &notice);
}

static void spread(pgas_net_t *net, int32_t pe, bool orderly, const char *note) {
    pgas_node_drop_out(net->node, pe, orderly, note);
    notice_pass_on(net);
}

void notice_hear(pgas_net_t *net, const char *data) {
    wire_notice_t notice;
    memcpy(&notice, data, sizeof notice);
    notice.note[sizeof notice.note - 1] = '\0';
    if (notice.generation == net->node->generation && notice.pe >= 0 && notice.pe < net->n_pes)
        spread(net, notice.pe, notice.orderly, notice.note);
}

void notice_blame(pgas_net_t *net, int32_t pe, const char *what, const char *why) {
    char note[PGAS_NOTE_CAPACITY];
    (void)snprintf(note, sizeof note, "%s (%s)", what, why ? why : "closed");
    spread(net, pe, false, note);
}

void notice_blame_self(pgas_net_t *net, const char *note) { spread(net, net->my_pe, false, note); }

void pgas_net_set_relays(pgas_net_t *net, const int32_t *pes, int32_t n_pes) {
    if (net_enter(net) != PGAS_OK) return;
    net->relays = pes, net->n_relays = n_pes;
    notice_pass_on(net); /* a quicker PE may have dropped out already */
    net_leave(net);
}

void pgas_net_drop_out(pgas_net_t *net, bool orderly, const char *note) {
    if (net_enter(net) != PGAS_OK) return;
    thread_stand_by(net);
    spread(net, net->my_pe, orderly, note);
    net_leave(net);
}
