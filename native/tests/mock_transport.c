/* Each message is a parcel that passes through stages. Its two ports take turns to move it on, so a
 * port's events and buffers are touched only while that port is being called. */
#include "mock_transport.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "check.h"

typedef enum { LEAVING, ARRIVING, OFFERED, WANTED, DECLINED, LANDING, DONE } stage_t;

typedef struct port port_t;

struct pgas_connection {
    port_t *to;
    pgas_event_t *broken; /* NULL unless it is connected, and has not been told */
    bool is_cut;
};

struct port {
    pgas_transport_t table; /* first, so that a call finds its port */
    mock_fabric_t *fabric;
    int32_t number;
    pgas_receiver_t receiver;
    void *context;
    pgas_connection_t *connections;
    int fd;
    bool is_armed;
    /* An idle poll takes no lock, which ThreadSanitizer would count as ordering the PEs. */
    _Atomic bool may_have_work;
};

typedef struct parcel {
    LIST_ENTRY(parcel) in_fabric;
    port_t *from, *to;
    stage_t stage;
    const void *message, *bulk;
    size_t nbytes, bulk_nbytes;
    void *copy, *destination;
    pgas_event_t *sent, *landed; /* NULL unless still to be raised */
} parcel_t;

struct mock_fabric {
    pthread_mutex_t lock;
    LIST_HEAD(, parcel) parcels;
    unsigned seed;
    int32_t n_ports;
    port_t ports[];
};

static const char cut_off[] = "the mock link is cut";

static port_t *enter(pgas_transport_t *self) {
    port_t *port = (port_t *)self;
    pthread_mutex_lock(&port->fabric->lock);
    return port;
}

static void leave(const port_t *port) { pthread_mutex_unlock(&port->fabric->lock); }

static void wake(port_t *port) {
    atomic_store_explicit(&port->may_have_work, true, memory_order_relaxed);
    if (port->is_armed) eventfd_write(port->fd, 1);
    port->is_armed = false;
}

static void cut(port_t *port, port_t *other) {
    port->connections[other->number].is_cut = other->connections[port->number].is_cut = true;
    wake(port);
    wake(other);
}

/* ---- Parcels ---- */

static bool is_cut(const parcel_t *parcel) {
    return parcel->from->connections[parcel->to->number].is_cut;
}

static bool waits_for(const parcel_t *parcel, const port_t *port) {
    bool sends = parcel->from == port, receives = parcel->to == port;
    if (is_cut(parcel)) return (sends && parcel->sent) || (receives && parcel->landed);
    if (parcel->stage == ARRIVING || parcel->stage == LANDING) return receives;
    return sends && parcel->stage != OFFERED;
}

static void move_to(parcel_t *parcel, stage_t stage) {
    parcel->stage = stage;
    if (waits_for(parcel, parcel->from)) wake(parcel->from);
    if (waits_for(parcel, parcel->to)) wake(parcel->to);
}

static void raise_once(pgas_event_t **event, const char *error) {
    if (*event) pgas_event_raise(*event, error);
    *event = NULL;
}

/* Of the exact size, so that a sanitizer sees a read past its end. */
static void load(parcel_t *parcel, const void *data, size_t nbytes) {
    free(parcel->copy);
    parcel->copy = malloc(nbytes ? nbytes : 1);
    CHECK(parcel->copy);
    memcpy(parcel->copy, data, nbytes);
}

static stage_t deliver(parcel_t *parcel) {
    pgas_arrival_t arrival = {parcel->copy, parcel->nbytes, parcel->bulk ? parcel : NULL,
                              parcel->bulk_nbytes};
    bool accepted = parcel->to->receiver(parcel->to->context, &arrival);
    if (parcel->bulk == NULL) return DONE;
    return accepted ? OFFERED : DECLINED;
}

static stage_t advance(parcel_t *parcel) {
    switch (parcel->stage) {
    case LEAVING:
        load(parcel, parcel->message, parcel->nbytes);
        if (parcel->bulk == NULL) raise_once(&parcel->sent, NULL);
        return ARRIVING;
    case ARRIVING: return deliver(parcel);
    case WANTED:
        load(parcel, parcel->bulk, parcel->bulk_nbytes);
        raise_once(&parcel->sent, NULL);
        return LANDING;
    case LANDING:
        memcpy(parcel->destination, parcel->copy, parcel->bulk_nbytes);
        raise_once(&parcel->landed, NULL);
        return DONE;
    default: raise_once(&parcel->sent, NULL); return DONE;
    }
}

static void discard(parcel_t *parcel) {
    LIST_REMOVE(parcel, in_fabric);
    free(parcel->copy);
    free(parcel);
}

static void abort_part(parcel_t *parcel, const port_t *port) {
    if (parcel->from == port) raise_once(&parcel->sent, cut_off);
    if (parcel->to == port) raise_once(&parcel->landed, cut_off);
}

static void handle(parcel_t *parcel, const port_t *port) {
    if (is_cut(parcel)) {
        abort_part(parcel, port);
        return;
    }
    stage_t next = advance(parcel);
    if (next == DONE)
        discard(parcel);
    else
        move_to(parcel, next);
}

static unsigned draw(mock_fabric_t *fabric, unsigned n) {
    fabric->seed = fabric->seed * 1664525 + 1013904223;
    return (fabric->seed >> 16) % n;
}

static parcel_t *pick_at_random(const port_t *port) {
    parcel_t *parcel, *picked = NULL;
    unsigned n_seen = 0;
    LIST_FOREACH (parcel, &port->fabric->parcels, in_fabric)
        if (waits_for(parcel, port) && draw(port->fabric, ++n_seen) == 0) picked = parcel;
    return picked;
}

/* ---- The table ---- */

static bool open_port(pgas_transport_t *self, pgas_receiver_t receiver, void *context,
                      char *error) {
    (void)error;
    port_t *port = enter(self);
    port->receiver = receiver, port->context = context;
    leave(port);
    return true;
}

static const void *address(pgas_transport_t *self, size_t *nbytes) {
    *nbytes = sizeof(int32_t);
    return &((port_t *)self)->number;
}

static pgas_connection_t *connect_to(pgas_transport_t *self, const void *theirs,
                                     pgas_event_t *broken) {
    int32_t number;
    memcpy(&number, theirs, sizeof number);
    port_t *port = enter(self);
    pgas_connection_t *connection = NULL;
    if (number < 0 || number >= port->fabric->n_ports || number == port->number ||
        port->connections[number].broken) {
        pgas_event_raise(broken, "no such port");
    } else {
        connection = &port->connections[number];
        connection->broken = broken;
        wake(port); /* it may be cut already */
    }
    leave(port);
    return connection;
}

static void send_to(pgas_transport_t *self, pgas_connection_t *connection, const void *message,
                    size_t nbytes, const void *bulk, size_t bulk_nbytes, pgas_event_t *done) {
    parcel_t *parcel = malloc(sizeof *parcel);
    CHECK(parcel && connection);
    port_t *port = enter(self);
    *parcel = (parcel_t){.from = port,
                         .to = connection->to,
                         .message = message,
                         .bulk = bulk,
                         .nbytes = nbytes,
                         .bulk_nbytes = bulk_nbytes,
                         .sent = done};
    LIST_INSERT_HEAD(&port->fabric->parcels, parcel, in_fabric);
    move_to(parcel, LEAVING);
    leave(port);
}

static void land(pgas_transport_t *self, void *offer, void *destination, size_t nbytes,
                 pgas_event_t *done) {
    parcel_t *parcel = offer;
    const port_t *port = enter(self);
    CHECK_EQUAL(parcel->stage, OFFERED);
    CHECK_EQUAL(nbytes, parcel->bulk_nbytes);
    parcel->destination = destination, parcel->landed = done;
    move_to(parcel, WANTED);
    leave(port);
}

static void decline(pgas_transport_t *self, void *offer) {
    parcel_t *parcel = offer;
    const port_t *port = enter(self);
    CHECK_EQUAL(parcel->stage, OFFERED);
    move_to(parcel, DECLINED);
    leave(port);
}

static bool may_have_work(port_t *port) {
    return atomic_load_explicit(&port->may_have_work, memory_order_relaxed);
}

static bool poll_port(pgas_transport_t *self) {
    if (!may_have_work((port_t *)self)) return false;
    port_t *port = enter(self);
    for (int32_t i = 0; i < port->fabric->n_ports; i++)
        if (port->connections[i].is_cut) raise_once(&port->connections[i].broken, cut_off);
    parcel_t *parcel = pick_at_random(port);
    if (parcel && draw(port->fabric, 3) > 0) handle(parcel, port);
    atomic_store_explicit(&port->may_have_work, parcel != NULL, memory_order_relaxed);
    leave(port);
    return parcel != NULL;
}

static bool arm(pgas_transport_t *self, pgas_nap_t *nap) {
    port_t *port = enter(self);
    if (port->fd < 0) port->fd = eventfd(0, EFD_NONBLOCK);
    eventfd_read(port->fd, &(eventfd_t){0});
    bool is_armed = port->is_armed = !may_have_work(port);
    *nap = (pgas_nap_t){port->fd, INT64_MAX};
    leave(port);
    return is_armed;
}

static void disconnect(pgas_transport_t *self, pgas_connection_t *connection) {
    port_t *port = enter(self);
    connection->broken = NULL;
    cut(port, connection->to);
    leave(port);
}

static void close_port(pgas_transport_t *self) {
    port_t *port = enter(self);
    for (int32_t i = 0; i < port->fabric->n_ports; i++) cut(port, &port->fabric->ports[i]);
    parcel_t *parcel;
    LIST_FOREACH (parcel, &port->fabric->parcels, in_fabric) {
        CHECK(parcel->to != port || parcel->stage != OFFERED); /* UCX would leak it */
        abort_part(parcel, port);
    }
    leave(port);
}

static const pgas_transport_t table = {open_port,  address,    connect_to,       send_to,
                                       land,       decline,    poll_port,        arm,
                                       disconnect, close_port, .version = "mock"};

/* ---- The fabric ---- */

mock_fabric_t *mock_fabric_new(int32_t n_ports, unsigned seed) {
    mock_fabric_t *fabric = malloc(sizeof *fabric + (size_t)n_ports * sizeof(port_t));
    CHECK(fabric);
    *fabric = (mock_fabric_t){PTHREAD_MUTEX_INITIALIZER, .seed = seed, .n_ports = n_ports};
    for (int32_t i = 0; i < n_ports; i++) {
        pgas_connection_t *connections = calloc((size_t)n_ports, sizeof *connections);
        CHECK(connections);
        for (int32_t j = 0; j < n_ports; j++) connections[j].to = &fabric->ports[j];
        fabric->ports[i] = (port_t){table, fabric, i, .connections = connections, .fd = -1};
    }
    return fabric;
}

void mock_fabric_free(mock_fabric_t *fabric) {
    for (parcel_t *parcel = LIST_FIRST(&fabric->parcels), *next; parcel; parcel = next) {
        next = LIST_NEXT(parcel, in_fabric);
        discard(parcel);
    }
    for (int32_t i = 0; i < fabric->n_ports; i++) {
        if (fabric->ports[i].fd >= 0) close(fabric->ports[i].fd);
        free(fabric->ports[i].connections);
    }
    free(fabric);
}

pgas_transport_t *mock_transport(mock_fabric_t *fabric, int32_t port) {
    return &fabric->ports[port].table;
}

void mock_cut(mock_fabric_t *fabric, int32_t port, int32_t other) {
    pthread_mutex_lock(&fabric->lock);
    cut(&fabric->ports[port], &fabric->ports[other]);
    pthread_mutex_unlock(&fabric->lock);
}
