/* Rounds of a whole team. On one node, that is just a round of team.c.
 *
 * Across nodes it has three phases: a round on each node; the hops of the nodes' leaders, in which
 * they pass on all that they know; and more rounds, in which each leader tells its node. Messages
 * travel node after node as runs, so members that all say the same cost no more than one.
 */
#include <stdlib.h>
#include <string.h>

#include "../core/allocation.h"

enum { IDLE, GATHERING, HOPPING, TELLING, OVER };

typedef struct {
    int64_t count, nbytes; /* the first PGAS_MESSAGE_CAPACITY bytes follow */
} run_header_t;

static int64_t kept(int64_t nbytes) {
    return nbytes < PGAS_MESSAGE_CAPACITY ? nbytes : PGAS_MESSAGE_CAPACITY;
}

/* ---- Runs ---- */

static bool read_run(const char *runs, int64_t nbytes, pgas_run_t *run) {
    run_header_t header;
    if (nbytes - run->next < (int64_t)sizeof header) return false;
    memcpy(&header, runs + run->next, sizeof header);
    int64_t start = run->next + (int64_t)sizeof header;
    if (header.nbytes < 0 || kept(header.nbytes) > nbytes - start) return false;
    *run = (pgas_run_t){runs + start, header.nbytes, header.count, start + kept(header.nbytes)};
    return true;
}

static bool append_bytes(pgas_runs_t *runs, const void *data, int64_t nbytes) {
    if (runs->nbytes + nbytes > runs->capacity) {
        int64_t capacity = 2 * (runs->nbytes + nbytes);
        char *grown = realloc(runs->data, (size_t)capacity);
        if (grown == NULL) return false;
        runs->data = grown, runs->capacity = capacity;
    }
    if (nbytes > 0) memcpy(runs->data + runs->nbytes, data, (size_t)nbytes);
    runs->nbytes += nbytes;
    return true;
}

static bool append_run(pgas_runs_t *runs, pgas_run_t run) {
    run_header_t header = {run.count, run.nbytes};
    pgas_run_t last = {.next = runs->last};
    if (read_run(runs->data, runs->nbytes, &last) && last.nbytes == run.nbytes &&
        memcmp(last.message, run.message, (size_t)kept(run.nbytes)) == 0) {
        header.count += last.count;
        memcpy(runs->data + runs->last, &header, sizeof header);
        return true;
    }
    runs->last = runs->nbytes;
    return append_bytes(runs, &header, sizeof header) &&
           append_bytes(runs, run.message, kept(run.nbytes));
}

static bool append_runs(pgas_runs_t *runs, const char *more, int64_t nbytes) {
    for (pgas_run_t run = {0}; read_run(more, nbytes, &run);)
        if (!append_run(runs, run)) return false;
    return true;
}

/* How many members the runs speak for; or -1, unless they are whole and that is at most `most`. */
static int64_t count_members(const char *runs, int64_t nbytes, int64_t most) {
    pgas_run_t run = {0};
    int64_t total = 0;
    for (; read_run(runs, nbytes, &run); total += run.count)
        if (run.count <= 0 || run.count > most - total) return -1;
    return run.next == nbytes ? total : -1;
}

static void clear(pgas_runs_t *runs) { runs->nbytes = runs->last = 0; }

static bool take_in(pgas_round_t *round, const pgas_letter_t *theirs, pgas_merge_t merge) {
    pgas_runs_t *runs = &round->runs;
    if (merge == PGAS_AFTER) return append_runs(runs, theirs->data, theirs->nbytes);
    pgas_runs_t ours = *runs;
    *runs = round->spare, round->spare = ours;
    clear(runs);
    return append_runs(runs, theirs->data, theirs->nbytes) &&
           (merge == PGAS_INSTEAD || append_runs(runs, ours.data, ours.nbytes));
}

/* ---- The phases ---- */

static bool leads(const pgas_allocation_t *allocation) {
    return allocation->parts[allocation->my_pe] == 0;
}

static pgas_status_t gather(pgas_round_t *round, bool spin) {
    pgas_team_t *team = round->team;
    pgas_status_t status = pgas_team_poll(team, spin);
    if (status != PGAS_OK) return status;
    clear(&round->runs);
    for (int64_t part = 0; leads(team->allocation) && part < team->allocation->n_parts; part++) {
        pgas_run_t run = {.count = 1};
        run.message = pgas_team_message(team, part, &run.nbytes);
        if (!append_run(&round->runs, run)) return PGAS_NO_MEMORY;
    }
    pgas_team_end_round(team);
    round->hop = 0;
    return PGAS_OK;
}

static pgas_status_t fail_on_miscount(pgas_net_t *net) {
    pgas_net_drop_out(net, false, "a malformed message from another node");
    return PGAS_PEER_FAILED;
}

static pgas_status_t hop(pgas_round_t *round, bool spin) {
    const pgas_allocation_t *allocation = round->team->allocation;
    pgas_net_t *net = allocation->node->net;
    for (; round->hop < round->n_hops; round->hop++, round->has_sent = false) {
        pgas_hop_t next = round->hops[round->hop];
        pgas_status_t status = PGAS_OK;
        if (next.sends && !round->has_sent)
            status =
                pgas_net_send_control(net, next.pe, allocation->id, PGAS_LETTER, PGAS_TAG_ROUND,
                                      round->runs.data, round->runs.nbytes, &(uint64_t){0});
        if (status != PGAS_OK) return status;
        round->has_sent = true;
        if (next.merge == PGAS_NOWHERE) continue;

        pgas_letter_t *letter;
        round->awaited = next.pe;
        status = pgas_net_take_letter(net, allocation->id, next.pe, PGAS_TAG_ROUND, spin, &letter,
                                      &round->team->why_gone);
        if (status != PGAS_OK) return status;
        if (count_members(letter->data, letter->nbytes, allocation->n_pes) < 0)
            status = fail_on_miscount(net);
        else if (!take_in(round, letter, next.merge))
            status = PGAS_NO_MEMORY;
        pgas_letter_free(letter);
        if (status != PGAS_OK) return status;
    }
    if (leads(allocation) &&
        count_members(round->runs.data, round->runs.nbytes, allocation->n_pes) != allocation->n_pes)
        return fail_on_miscount(net);
    round->awaited = -1;
    round->n_told = 0;
    return PGAS_OK;
}

static pgas_status_t tell(pgas_round_t *round, bool spin) {
    pgas_team_t *team = round->team;
    pgas_runs_t *runs = &round->runs;
    for (bool more = team->allocation->n_parts > 1; more;) {
        if (leads(team->allocation))
            pgas_team_post(team, runs->data + round->n_told, runs->nbytes - round->n_told);
        else
            pgas_team_post(team, "", 0);
        pgas_status_t status = pgas_team_poll(team, spin);
        if (status != PGAS_OK) return status;
        int64_t rest;
        const char *piece = pgas_team_message(team, 0, &rest);
        if (!leads(team->allocation) && !append_bytes(runs, piece, kept(rest)))
            return PGAS_NO_MEMORY;
        pgas_team_end_round(team);
        round->n_told += kept(rest);
        more = rest > kept(rest);
    }
    return PGAS_OK;
}

void pgas_round_post(pgas_round_t *round, const char *message, int64_t nbytes) {
    if (round->phase != IDLE) return;
    pgas_team_post(round->team, message, nbytes);
    round->phase = GATHERING;
}

pgas_status_t pgas_round_poll(pgas_round_t *round, bool spin) {
    static pgas_status_t (*const phases[])(pgas_round_t *, bool) = {
        [GATHERING] = gather, [HOPPING] = hop, [TELLING] = tell};
    if (!round->team->allocation->spans_nodes) return pgas_team_poll(round->team, spin);
    pgas_status_t status = pgas_check_open(round->team->allocation);
    while (status == PGAS_OK && round->phase != IDLE && round->phase != OVER) {
        status = phases[round->phase](round, spin);
        if (status == PGAS_OK) round->phase++;
    }
    return status;
}

bool pgas_round_read(const pgas_round_t *round, pgas_run_t *run) {
    const pgas_team_t *team = round->team;
    if (team->allocation->spans_nodes) return read_run(round->runs.data, round->runs.nbytes, run);
    if (run->next == team->allocation->n_parts) return false;
    run->message = pgas_team_message(team, run->next++, &run->nbytes);
    run->count = 1;
    return true;
}

void pgas_round_blame(const pgas_round_t *round, pgas_sequences_t *pes) {
    const pgas_allocation_t *allocation = round->team->allocation;
    if (pgas_check_open(allocation) != PGAS_OK) return;
    if (!round->team->posted && round->awaited >= 0)
        pgas_sequences_add(pes, (pgas_sequence_t){round->awaited, 0});
    for (int64_t pe = 0; round->team->posted && pe < allocation->n_pes; pe++)
        if (pgas_is_local(allocation, pe) &&
            !pgas_team_has_posted(round->team, allocation->parts[pe]))
            pgas_sequences_add(pes, (pgas_sequence_t){allocation->world_pes[pe], 0});
}

void pgas_round_end(pgas_round_t *round) {
    round->phase = IDLE;
    pgas_team_end_round(round->team);
}

void pgas_round_depart(pgas_round_t *round, int64_t why) {
    const pgas_allocation_t *allocation = round->team->allocation;
    pgas_team_depart(round->team, why);
    /* After a failure, other nodes should hear of that instead. */
    for (int32_t i = 0; i < round->n_hops && !pgas_peer_failed(allocation->node); i++)
        if (round->hops[i].sends)
            pgas_net_send_control(allocation->node->net, round->hops[i].pe, allocation->id,
                                  PGAS_LETTER, PGAS_TAG_GONE, (const char *)&why, sizeof why,
                                  &(uint64_t){0});
}

void pgas_round_free(pgas_round_t *round) {
    free(round->runs.data);
    free(round->spare.data);
    round->runs = round->spare = (pgas_runs_t){0};
}
