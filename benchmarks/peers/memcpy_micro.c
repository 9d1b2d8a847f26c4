/* The limit of a large put: memcpy from private memory to shared memory. */
#include <sys/mman.h>

#include "timing.h"

static void *window, *block;

static void put1m(long n) {
    for (long i = 0; i < n; i++) {
        memcpy(window, block, MIB);
        __asm__ volatile("" ::: "memory"); /* or the compiler keeps only the last copy */
    }
}

static void meet_nobody(void) {}

int main(int argc, char **argv) {
    (void)argc;
    window = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    block = malloc(MIB);
    if (window == MAP_FAILED || block == NULL) {
        perror("memcpy_micro");
        return 1;
    }
    memset(block, 1, MIB);
    const struct timed_case cases[] = {{"put1m", put1m, 1000, false}, {0}};
    return time_cases(cases, argv, 0, meet_nobody);
}
