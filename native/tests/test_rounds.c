/* Rounds, from which every collective is built. */
#include <string.h>

#include "test.h"

enum { TURNS = 120, LONGEST = PGAS_MESSAGE_CAPACITY + 100 };

/* In some turns all say the same, in some pairs do, and in some nobody. Gives the length. */
static int64_t compose(char *message, int turn, int32_t member) {
    static const int64_t lengths[] = {0, 1, 24, PGAS_MESSAGE_CAPACITY, LONGEST};
    int voice = turn % 3 == 0 ? 0 : member / (turn % 3);
    for (int i = 0; i < LONGEST; i += 64) message[i] = (char)(turn + voice + i / 64);
    return lengths[(turn + voice) % 5];
}

static void check_round(const pe_t *pe, int turn) {
    char expected[LONGEST] = {0};
    int32_t member = 0;
    for (pgas_run_t run = {0}; pgas_round_read(&pe->round, &run);) {
        int64_t kept = run.nbytes < PGAS_MESSAGE_CAPACITY ? run.nbytes : PGAS_MESSAGE_CAPACITY;
        for (int64_t i = 0; i < run.count; i++) {
            CHECK_EQUAL(run.nbytes, compose(expected, turn, member++));
            CHECK(memcmp(run.message, expected, (size_t)kept) == 0);
        }
    }
    CHECK_EQUAL(member, pe->n_pes);
}

TEST(a_round_gives_everybody_all_messages_in_order, "1 2 5 1+1 2+2 3+1 2+1+3+1") {
    char message[LONGEST] = {0};
    for (int turn = 0; turn < TURNS; turn++) {
        pgas_round_post(&pe->round, message, compose(message, turn, pe->me));
        CHECK_EQUAL(await_round(pe), PGAS_OK);
        check_round(pe, turn);
        pgas_round_end(&pe->round);
    }
}

TEST(a_round_orders_plain_memory, "4 2+2") {
    static int turns[MAX_PES];
    for (int turn = 1; turn <= TURNS; turn++) {
        turns[pe->me] = turn;
        barrier(pe);
        CHECK_EQUAL(turns[pe->left], turn);
        barrier(pe);
    }
}

TEST(a_round_does_not_wait_for_a_member_that_has_departed, "3 1+1 2+2") {
    enum { WHY = 7 };
    barrier(pe);
    if (pe->me != 1) {
        pgas_round_post(&pe->round, "", 0);
        CHECK_EQUAL(await_round(pe), PGAS_MEMBER_GONE);
        CHECK_EQUAL(pe->round.team->why_gone, WHY);
    }
    pgas_round_depart(&pe->round, WHY);
    pgas_team_t *team = pe->round.team;
    CHECK_EQUAL(AWAIT(pe, team->allocation->topic, pgas_team_poll_departures(team, spin)), PGAS_OK);
}

TEST(a_round_fails_if_a_leader_miscounts_its_members, "1+1") {
    /* Each is a count and a length, and then the number of bytes to send. */
    static const int64_t letters[][3] = {{INT64_MAX, 0, 16}, {-1, 0, 16}, {0, 0, 16}, {2, 0, 16},
                                         {1, 1, 16},         {1, 0, 17},  {1, 0, 0}};
    const pgas_allocation_t *allocation = pe->round.team->allocation;
    pgas_net_set_relays(pe->node.net, NULL, 0); /* PE 1 is to go on */
    for (size_t i = 0; i < sizeof letters / sizeof *letters; i++) {
        if (pe->me == 1) {
            uint64_t sequence;
            pgas_net_send_control(pe->node.net, 0, allocation->id, PGAS_LETTER, PGAS_TAG_ROUND,
                                  (const char *)letters[i], letters[i][2], &sequence);
            CHECK_EQUAL(await_sequences(pe, &(pgas_sequences_t){1, .only = {0, sequence}}),
                        PGAS_OK);
        }
        meet(pe);
        if (pe->me == 1) continue;
        pgas_round_post(&pe->round, "", 0);
        CHECK_EQUAL(await_round(pe), PGAS_PEER_FAILED);
        const char *note;
        CHECK(pgas_node_dropout(&pe->node, &note) >= 0 && strstr(note, "malformed"));
        pgas_round_end(&pe->round);
        pe->node.generation++; /* a new job, which has not failed */
    }
}
