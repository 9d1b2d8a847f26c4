/* The loop of pgas.bench.gups in C on OpenSHMEM 1.4, with the same table and the same numbers.
 *
 *   oshcc -O3 -march=native oshmem_gups.c -o oshmem_gups
 *   oshrun -n 2 ./oshmem_gups LOG_SIZE
 */
#include <shmem.h>
#include <stdint.h>

#include "timing.h"

enum { POLYNOMIAL = 7, UPDATES_PER_ENTRY = 4 };

static uint64_t next(uint64_t number) { return number << 1 ^ (number >> 63 ? POLYNOMIAL : 0); }

static uint64_t number_at(long position) {
    uint64_t number = 1;
    while (position-- > 0) number = next(number);
    return number;
}

static void update(unsigned long *table, long size, long block, uint64_t number, long count) {
    for (long i = 0; i < count; i++) {
        number = next(number);
        long entry = (long)(number & (uint64_t)(size - 1));
        shmem_ulong_atomic_xor(&table[entry % block], number, (int)(entry / block));
    }
}

/* Each PE undoes all PEs' updates to its own block. */
static long count_wrong(unsigned long *table, long size, long block, long first) {
    uint64_t number = 1;
    for (long i = 0; i < UPDATES_PER_ENTRY * size; i++) {
        number = next(number);
        long slot = (long)(number & (uint64_t)(size - 1)) - first;
        if (slot >= 0 && slot < block) table[slot] ^= number;
    }
    long n_wrong = 0;
    for (long slot = 0; slot < block; slot++) n_wrong += table[slot] != (uint64_t)(first + slot);
    return n_wrong;
}

int main(int argc, char **argv) {
    int log_size = argc == 2 ? atoi(argv[1]) : 0;
    if (log_size < 1 || log_size > 40) {
        fprintf(stderr, "usage: %s LOG_SIZE\n", argv[0]);
        return 2;
    }
    shmem_init();
    long me = shmem_my_pe(), n_pes = shmem_n_pes(), size = 1L << log_size;
    long block = (size + n_pes - 1) / n_pes, n_updates = UPDATES_PER_ENTRY * size;
    unsigned long *table = shmem_malloc(block * sizeof *table);
    if (table == NULL) {
        fprintf(stderr, "oshmem_gups: out of memory; raise SHMEM_SYMMETRIC_SIZE\n");
        shmem_global_exit(1);
    }
    for (long slot = 0; slot < block; slot++) table[slot] = me * block + slot;
    long start = n_updates * me / n_pes, stop = n_updates * (me + 1) / n_pes;
    uint64_t number = number_at(start);

    shmem_barrier_all();
    double began = nanoseconds_now();
    update(table, size, block, number, stop - start);
    shmem_barrier_all();
    double nanoseconds = nanoseconds_now() - began;

    if (count_wrong(table, size, block, me * block) > 0) {
        fprintf(stderr, "oshmem_gups: verification failed on PE %ld\n", me);
        shmem_global_exit(1);
    }
    if (me == 0)
        printf("{\"seconds\": %g, \"gups\": %g}\n", nanoseconds / 1e9, n_updates / nanoseconds);
    shmem_finalize();
    return 0;
}
