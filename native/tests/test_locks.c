/* Both kinds of lock. What they guard is plain memory, so ThreadSanitizer checks their ordering. */
#include <sched.h>
#include <string.h>

#include "test.h"

enum { TURNS = 200 };

static void count_slowly(int64_t *counter) {
    int64_t seen = *counter;
    sched_yield();
    *counter = seen + 1;
}

/* ---- Within a node ---- */

static pgas_status_t await_turn(pe_t *pe, const pgas_allocation_t *lock, int64_t *ahead) {
    return AWAIT(pe, lock->topic, pgas_lock_poll(lock, spin, ahead));
}

TEST(the_bakery_lock_admits_one_at_a_time_by_ticket, "2 5") {
    static int64_t counter;
    static uint64_t latest_ticket;
    const pgas_allocation_t *lock = allocate(pe, pgas_lock_part_nbytes());
    for (int turn = 0; turn < TURNS; turn++) {
        if (turn % 3 == 0) { /* a task that is cancelled */
            pgas_lock_draw(lock);
            pgas_lock_show(lock, 0);
        }
        uint64_t ticket = pgas_lock_draw(lock);
        CHECK_EQUAL(await_turn(pe, lock, &(int64_t){0}), PGAS_OK);
        CHECK(ticket > latest_ticket);
        latest_ticket = ticket;
        count_slowly(&counter);
        pgas_lock_show(lock, 0);
    }
    meet(pe);
    CHECK_EQUAL(counter, TURNS * pe->n_pes);
}

TEST(the_bakery_lock_names_a_deserter, "3") {
    const pgas_allocation_t *lock = allocate(pe, pgas_lock_part_nbytes());
    if (pe->me == 1) pgas_lock_draw(lock);
    meet(pe);
    if (pe->me == 1) {
        pgas_lock_desert(lock);
        return;
    }
    int64_t ahead;
    pgas_lock_draw(lock);
    CHECK_EQUAL(await_turn(pe, lock, &ahead), PGAS_MEMBER_GONE);
    CHECK_EQUAL(ahead, 1);
}

/* ---- Across nodes ---- */

enum { HOME = 0 };

static void send_home(pe_t *pe, const pgas_allocation_t *lock, pgas_control_t control,
                      int64_t ticket) {
    uint64_t sequence;
    CHECK_EQUAL(
        pgas_net_send_control(pe->node.net, HOME, lock->id, control, ticket, "", 0, &sequence),
        PGAS_OK);
    CHECK_EQUAL(await_sequence(pe, HOME, sequence), PGAS_OK);
}

static int32_t await_answer(pe_t *pe, const pgas_allocation_t *lock, int64_t ticket) {
    pgas_letter_t *letter;
    int64_t why_gone;
    pgas_status_t status =
        AWAIT(pe, lock->topic,
              pgas_net_take_letter(pe->node.net, lock->id, HOME, ticket, spin, &letter, &why_gone));
    CHECK_EQUAL(status, PGAS_OK);
    int32_t verdict;
    memcpy(&verdict, letter->data, sizeof verdict);
    pgas_letter_free(letter);
    return verdict;
}

static int32_t await_verdict(pe_t *pe, const pgas_allocation_t *lock, int64_t ticket) {
    int32_t first = await_answer(pe, lock, ticket);
    return first == PGAS_LOCK_QUEUED ? await_answer(pe, lock, ticket) : first;
}

TEST(the_queue_lock_admits_one_at_a_time, "1+1 2+2") {
    static int64_t counter;
    const pgas_allocation_t *lock = allocate(pe, 8);
    for (int64_t ticket = 0, n_held = 0; n_held < TURNS; ticket++) {
        send_home(pe, lock, ticket % 3 == 1 ? PGAS_LOCK_TRY : PGAS_LOCK_JOIN, ticket);
        bool is_cancelled = ticket % 5 == 4;
        if (!is_cancelled && await_verdict(pe, lock, ticket) == PGAS_LOCK_GRANTED) {
            count_slowly(&counter);
            n_held++;
        }
        send_home(pe, lock, PGAS_LOCK_LEAVE, ticket);
        pgas_net_discard_letters(pe->node.net, lock->id, ticket);
    }
    meet(pe);
    CHECK_EQUAL(counter, TURNS * pe->n_pes);
}

TEST(the_queue_lock_refuses_a_try_and_names_a_deserter, "2+1") {
    const pgas_allocation_t *lock = allocate(pe, 8);
    if (pe->me == 2) {
        send_home(pe, lock, PGAS_LOCK_JOIN, 0);
        CHECK_EQUAL(await_verdict(pe, lock, 0), PGAS_LOCK_GRANTED);
    }
    meet(pe);
    send_home(pe, lock, PGAS_LOCK_TRY, 1);
    CHECK_EQUAL(await_verdict(pe, lock, 1), PGAS_LOCK_TAKEN);
    meet(pe);
    send_home(pe, lock, pe->me == 2 ? PGAS_LOCK_DESERT : PGAS_LOCK_JOIN, 2);
    if (pe->me != 2) CHECK_EQUAL(await_verdict(pe, lock, 2), 2);
}
