/* Bulk data. Its sender lends it: registers just those bytes, for reading only, and offers the key.
 * The receiver reads them, or does not, and returns the loan.
 *
 * A card may refuse either side's memory: it is read-only, or `ulimit -l` is low. Then the receiver
 * copies instead: it asks for one piece after another, and each comes as a message.
 *
 * libfabric cannot call off a read, at either end. So a loan or a read that is under way outlives
 * its connection, and keeps its memory alive until it ends or the endpoint closes.
 */
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#include "ofi.h"

/* It goes ahead of the message. */
typedef struct {
    uint64_t ticket, key, address, nbytes;
    uint64_t is_registered;
} terms_t;

/* A borrower asks with it, and it goes ahead of the piece. */
typedef struct {
    uint64_t ticket, offset;
} place_t;

enum { LARGEST_PIECE = 64 << 10 };

/* ---- Lending ---- */

typedef struct loan {
    TAILQ_ENTRY(loan) in_list;
    uint64_t ticket, borrower;
    struct iovec bulk;
    struct fid_mr *registration;
    pgas_event_t *done;
} loan_t;

static TAILQ_HEAD(, loan) loans = TAILQ_HEAD_INITIALIZER(loans);

static void end_loan(loan_t *loan, int status) {
    TAILQ_REMOVE(&loans, loan, in_list);
    ofi_deregister(loan->registration);
    pgas_event_raise(loan->done, ofi_error(status));
    free(loan);
}

void ofi_lend(pgas_connection_t *connection, struct iovec message, struct iovec bulk,
              pgas_event_t *done) {
    static uint64_t n_made;
    loan_t *loan = malloc(sizeof *loan);
    if (loan == NULL) {
        pgas_event_raise(done, ofi_error(-FI_ENOMEM));
        return;
    }
    *loan = (loan_t){.ticket = n_made++, .borrower = connection->id, .bulk = bulk, .done = done};
    TAILQ_INSERT_TAIL(&loans, loan, in_list);
    terms_t terms = {loan->ticket, .address = ofi_remote_address(bulk.iov_base),
                     .nbytes = bulk.iov_len};
    if (ofi_register(bulk.iov_base, bulk.iov_len, FI_REMOTE_READ, &loan->registration) == 0)
        terms.key = fi_mr_key(loan->registration), terms.is_registered = true;
    int status = ofi_send(connection, OFI_OFFER, (struct iovec[]){{&terms, sizeof terms}, message});
    if (status != 0) end_loan(loan, status);
}

static loan_t *loan_to(uint64_t borrower, uint64_t ticket) {
    loan_t *loan;
    TAILQ_FOREACH (loan, &loans, in_list)
        if (loan->ticket == ticket && loan->borrower == borrower) break;
    return loan;
}

void ofi_on_ask(uint64_t sender, const char *data, size_t nbytes) {
    place_t place;
    if (nbytes != sizeof place) return;
    memcpy(&place, data, sizeof place);
    const loan_t *loan = loan_to(sender, place.ticket);
    if (loan == NULL || place.offset >= loan->bulk.iov_len) return;
    struct iovec piece = {(char *)loan->bulk.iov_base + place.offset,
                          MIN(loan->bulk.iov_len - place.offset, LARGEST_PIECE)};
    pgas_connection_t *borrower = ofi_connection_to(sender);
    int status = ofi_send(borrower, OFI_PIECE, (struct iovec[]){{&place, sizeof place}, piece});
    if (status != 0) ofi_break(borrower, ofi_error(status));
}

void ofi_on_return(uint64_t sender, const char *data, size_t nbytes) {
    uint64_t ticket;
    if (nbytes != sizeof ticket) return;
    memcpy(&ticket, data, sizeof ticket);
    loan_t *loan = loan_to(sender, ticket);
    if (loan) end_loan(loan, 0);
}

void ofi_cancel_loans(void) {
    for (loan_t *loan = TAILQ_FIRST(&loans), *next; loan; loan = next) {
        next = TAILQ_NEXT(loan, in_list);
        end_loan(loan, -FI_ECANCELED);
    }
}

/* ---- Borrowing ---- */

typedef struct offer {
    ofi_operation_t operation; /* first */
    LIST_ENTRY(offer) in_copies;
    bool is_refused; /* by the card, as its read was posted */
    uint64_t lender;
    terms_t terms;
    char *destination;
    size_t n_read;
    struct fid_mr *registration;
    pgas_event_t *done;
} offer_t;

void ofi_on_offer(uint64_t sender, const char *data, size_t nbytes) {
    if (nbytes < sizeof(terms_t)) return;
    offer_t *offer = malloc(sizeof *offer);
    if (offer == NULL) {
        ofi_break_all(ofi_error(-FI_ENOMEM));
        return;
    }
    *offer = (offer_t){.lender = sender};
    memcpy(&offer->terms, data, sizeof(terms_t));
    pgas_arrival_t arrival = {data + sizeof(terms_t), nbytes - sizeof(terms_t), offer,
                              offer->terms.nbytes};
    if (!ofi.receiver(ofi.receiver_context, &arrival)) ofi_decline(NULL, offer);
}

/* A stranger gets no answer. */
void ofi_decline(pgas_transport_t *self, void *subject) {
    (void)self;
    offer_t *offer = subject;
    pgas_connection_t *lender = ofi_connection_to(offer->lender);
    struct iovec parts[2] = {{&offer->terms.ticket, sizeof offer->terms.ticket}};
    int status = lender && ofi.endpoint ? ofi_send(lender, OFI_RETURN, parts) : 0;
    if (status != 0) ofi_break(lender, ofi_error(status));
    free(offer);
}

static void end_landing(offer_t *offer, ssize_t status) {
    ofi_deregister(offer->registration);
    pgas_event_raise(offer->done, ofi_error(status));
    ofi_decline(NULL, offer);
}

static LIST_HEAD(, offer) copies; /* that each await a piece */

static void copy_the_rest(offer_t *offer) {
    pgas_connection_t *lender = offer->operation.connection;
    struct iovec parts[2] = {{&(place_t){offer->terms.ticket, offer->n_read}, sizeof(place_t)}};
    int status = lender->broken ? ofi_send(lender, OFI_ASK, parts) : -FI_ECANCELED;
    if (status == 0)
        LIST_INSERT_HEAD(&copies, offer, in_copies);
    else
        end_landing(offer, status);
}

void ofi_on_piece(uint64_t sender, const char *data, size_t nbytes) {
    place_t place;
    if (nbytes <= sizeof place) return;
    memcpy(&place, data, sizeof place);
    nbytes -= sizeof place;
    offer_t *offer;
    LIST_FOREACH (offer, &copies, in_copies)
        if (offer->lender == sender && offer->terms.ticket == place.ticket) break;
    if (offer == NULL || place.offset != offer->n_read ||
        nbytes > offer->terms.nbytes - offer->n_read)
        return;
    LIST_REMOVE(offer, in_copies);
    memcpy(offer->destination + offer->n_read, data + sizeof place, nbytes);
    offer->n_read += nbytes;
    if (offer->n_read < offer->terms.nbytes)
        copy_the_rest(offer);
    else
        end_landing(offer, 0);
}

void ofi_cancel_copies(const pgas_connection_t *lender) {
    for (offer_t *offer = LIST_FIRST(&copies), *next; offer; offer = next) {
        next = LIST_NEXT(offer, in_copies);
        if (lender && offer->lender != lender->id) continue;
        LIST_REMOVE(offer, in_copies);
        end_landing(offer, -FI_ECANCELED);
    }
}

static size_t next_piece(const offer_t *offer) {
    return MIN(offer->terms.nbytes - offer->n_read, ofi.info->ep_attr->max_msg_size);
}

/* A read is always delivery-complete: when it ends, the data is there. */
static ssize_t post_read(ofi_operation_t *operation) {
    offer_t *offer = (offer_t *)operation;
    ssize_t status = fi_read(ofi.endpoint, offer->destination + offer->n_read, next_piece(offer),
                             ofi_descriptor(offer->registration), operation->connection->address,
                             offer->terms.address + offer->n_read, offer->terms.key, operation);
    offer->is_refused = status != 0 && status != -FI_EAGAIN; /* cxi registers only now */
    return status;
}

static void on_read(ofi_operation_t *operation, ssize_t status, size_t unused) {
    (void)unused;
    offer_t *offer = (offer_t *)operation;
    if (status == 0) offer->n_read += next_piece(offer);
    if (offer->is_refused)
        copy_the_rest(offer);
    else if (status == 0 && offer->n_read < offer->terms.nbytes)
        ofi_submit(operation);
    else
        end_landing(offer, status);
}

void ofi_land(pgas_transport_t *self, void *subject, void *destination, size_t nbytes,
              pgas_event_t *done) {
    (void)self;
    offer_t *offer = subject;
    pgas_connection_t *lender = ofi_connection_to(offer->lender);
    offer->operation = (ofi_operation_t){.connection = lender, .post = post_read, .end = on_read};
    offer->destination = destination, offer->terms.nbytes = nbytes, offer->done = done;
    if (lender == NULL)
        end_landing(offer, -FI_ENOTCONN);
    else if (offer->terms.is_registered &&
             ofi_register(destination, nbytes, FI_READ, &offer->registration) == 0)
        ofi_submit(&offer->operation);
    else
        copy_the_rest(offer);
}
