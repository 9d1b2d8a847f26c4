/* Rounds within a node, from which every collective is built.
 *
 * Each member has two slots, for odd and even rounds. Two are enough: a member posts round r + 2
 * only after it has seen everybody's r + 1, and they posted that after reading round r.
 */
#include <string.h>

#include "../core/allocation.h"
#include "../core/spin.h"

typedef struct {
    /* The member stores it (seq_cst) after filling the slot; readers load it before the rest.
     * A short message shares its cache line. */
    alignas(PGAS_CACHE_LINE) _Atomic uint64_t round;
    int64_t nbytes;
    char message[PGAS_MESSAGE_CAPACITY];
} slot_t;

typedef struct {
    slot_t slots[2];
    /* The member stores it after its last post. */
    alignas(PGAS_CACHE_LINE) _Atomic int64_t departed; /* why; 0 until then */
} member_t;

static member_t *member(const pgas_team_t *team, int64_t part) {
    return (member_t *)(team->allocation->base + part * team->allocation->stride);
}

static int64_t own_part(const pgas_team_t *team) {
    return team->allocation->parts[team->allocation->my_pe];
}

static slot_t *slot(const pgas_team_t *team, int64_t part) {
    return &member(team, part)->slots[team->round % 2];
}

static bool has_posted(const pgas_team_t *team, int64_t part) {
    return atomic_load(&slot(team, part)->round) == team->round;
}

static bool all_have_posted(pgas_team_t *team) {
    while (team->missing < team->allocation->n_parts && has_posted(team, team->missing))
        team->missing++;
    return team->missing == team->allocation->n_parts;
}

int64_t pgas_team_part_nbytes(void) { return sizeof(member_t); }

void pgas_team_post(pgas_team_t *team, const char *message, int64_t nbytes) {
    if (team->posted) return;
    team->posted = true;
    team->round++;
    team->missing = 0;
    slot_t *mine = slot(team, own_part(team));
    mine->nbytes = nbytes;
    memcpy(mine->message, message,
           (size_t)(nbytes < PGAS_MESSAGE_CAPACITY ? nbytes : PGAS_MESSAGE_CAPACITY));
    atomic_store(&mine->round, team->round);
    /* The last member to post is sure to see all the others, so it alone need ring. */
    if (all_have_posted(team)) pgas_allocation_ring_all(team->allocation);
}

static pgas_status_t poll_round(void *subject) {
    pgas_team_t *team = subject;
    const pgas_node_t *node = team->allocation->node;
    /* A PE that exits in good order has done its part, but other nodes may not know that yet. */
    bool hopeless =
        team->allocation->spans_nodes ? pgas_peer_failed(node) : pgas_peer_dropped_out(node);
    if (all_have_posted(team)) return PGAS_OK;
    if (hopeless) return PGAS_PEER_FAILED;
    team->why_gone = atomic_load(&member(team, team->missing)->departed);
    return team->why_gone && !has_posted(team, team->missing) ? PGAS_MEMBER_GONE : PGAS_PENDING;
}

pgas_status_t pgas_team_poll(pgas_team_t *team, bool spin) {
    pgas_status_t status = pgas_check_open(team->allocation);
    return status != PGAS_OK ? status : pgas_poll(team->allocation->node, poll_round, team, spin);
}

const char *pgas_team_message(const pgas_team_t *team, int64_t part, int64_t *nbytes) {
    *nbytes = slot(team, part)->nbytes;
    return slot(team, part)->message;
}

void pgas_team_end_round(pgas_team_t *team) { team->posted = false; }

void pgas_team_depart(pgas_team_t *team, int64_t why) {
    atomic_store(&member(team, own_part(team))->departed, why);
    pgas_allocation_ring_all(team->allocation);
}

bool pgas_team_has_posted(const pgas_team_t *team, int64_t part) { return has_posted(team, part); }

bool pgas_team_has_departed(const pgas_team_t *team, int64_t part) {
    return atomic_load(&member(team, part)->departed);
}

/* A PE that exits in good order has departed too, so only a failure ends this wait. */
static pgas_status_t poll_departures(void *subject) {
    const pgas_team_t *team = subject;
    bool hopeless = pgas_peer_failed(team->allocation->node);
    for (int64_t part = 0; part < team->allocation->n_parts; part++)
        if (!pgas_team_has_departed(team, part)) return hopeless ? PGAS_PEER_FAILED : PGAS_PENDING;
    return PGAS_OK;
}

pgas_status_t pgas_team_poll_departures(pgas_team_t *team, bool spin) {
    pgas_status_t status = pgas_check_open(team->allocation);
    if (status != PGAS_OK) return status;
    return pgas_poll(team->allocation->node, poll_departures, team, spin);
}
