/* Bulk data. Its sender lends it: registers just those bytes, for reading only, and offers the key.
 * The receiver reads them, or does not, and returns the loan.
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
} terms_t;

/* ---- Lending ---- */

typedef struct loan {
    TAILQ_ENTRY(loan) in_list;
    uint64_t ticket, borrower;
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
    *loan = (loan_t){.ticket = n_made++, .borrower = connection->id, .done = done};
    TAILQ_INSERT_TAIL(&loans, loan, in_list);
    int status = ofi_register(bulk.iov_base, bulk.iov_len, FI_REMOTE_READ, &loan->registration);
    if (status == 0) {
        terms_t terms = {loan->ticket, fi_mr_key(loan->registration),
                         ofi_remote_address(bulk.iov_base), bulk.iov_len};
        status = ofi_send(connection, OFI_OFFER, (struct iovec[]){{&terms, sizeof terms}, message});
    }
    if (status != 0) end_loan(loan, status);
}

void ofi_on_return(uint64_t sender, const char *data, size_t nbytes) {
    uint64_t ticket;
    if (nbytes != sizeof ticket) return;
    memcpy(&ticket, data, sizeof ticket);
    loan_t *loan;
    TAILQ_FOREACH (loan, &loans, in_list)
        if (loan->ticket == ticket && loan->borrower == sender) break;
    if (loan) end_loan(loan, 0);
}

void ofi_cancel_loans(void) {
    for (loan_t *loan = TAILQ_FIRST(&loans), *next; loan; loan = next) {
        next = TAILQ_NEXT(loan, in_list);
        end_loan(loan, -FI_ECANCELED);
    }
}

/* ---- Borrowing ---- */

typedef struct {
    ofi_operation_t operation; /* first */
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

static size_t next_piece(const offer_t *offer) {
    return MIN(offer->terms.nbytes - offer->n_read, ofi.info->ep_attr->max_msg_size);
}

/* A read is always delivery-complete: when it ends, the data is there. */
static ssize_t post_read(ofi_operation_t *operation) {
    const offer_t *offer = (offer_t *)operation;
    return fi_read(ofi.endpoint, offer->destination + offer->n_read, next_piece(offer),
                   ofi_descriptor(offer->registration), operation->connection->address,
                   offer->terms.address + offer->n_read, offer->terms.key, operation);
}

static void on_read(ofi_operation_t *operation, ssize_t status, size_t unused) {
    (void)unused;
    offer_t *offer = (offer_t *)operation;
    offer->n_read += next_piece(offer);
    if (status == 0 && offer->n_read < offer->terms.nbytes)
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
    int status =
        lender ? ofi_register(destination, nbytes, FI_READ, &offer->registration) : -FI_ENOTCONN;
    if (status == 0)
        ofi_submit(&offer->operation);
    else
        end_landing(offer, status);
}
