/* How the C peers are timed: like mpi4py_micro.py, with its command line and its output.
 *
 *   PROGRAM [--divide K] [CASE...]
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MIB = 1 << 20, SAMPLES = 7 };

/* A list of these ends with one that has no name. */
struct timed_case {
    const char *name;
    void (*run)(long n);
    long repeats;
    bool together;
};

static double nanoseconds_now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double time_case(const struct timed_case *c, long divisor, int me, void (*meet)(void)) {
    long n = c->repeats > divisor ? c->repeats / divisor : 1;
    double samples[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        meet();
        double began = nanoseconds_now();
        if (me == 0 || c->together) c->run(n);
        samples[i] = (nanoseconds_now() - began) / n;
    }
    qsort(samples, SAMPLES, sizeof *samples, ascending);
    return samples[SAMPLES / 2];
}

static const struct timed_case *find_case(const struct timed_case *cases, const char *name) {
    while (cases->name && strcmp(cases->name, name) != 0) cases++;
    return cases->name ? cases : NULL;
}

/* Gives the exit status. */
static int time_cases(const struct timed_case *cases, char **argv, int me, void (*meet)(void)) {
    char **names = argv + 1;
    long divisor = 1;
    if (names[0] && names[1] && strcmp(names[0], "--divide") == 0) {
        divisor = atol(names[1]);
        names += 2;
    }
    bool is_usable = divisor >= 1;
    for (char **name = names; *name; name++) is_usable &= find_case(cases, *name) != NULL;
    if (!is_usable) {
        if (me != 0) return 2;
        fprintf(stderr, "usage: %s [--divide K]", argv[0]);
        for (; cases->name; cases++) fprintf(stderr, " [%s]", cases->name);
        fprintf(stderr, "\n");
        return 2;
    }

    for (int i = 0; names[0] ? names[i] != NULL : cases[i].name != NULL; i++) {
        const struct timed_case *c = names[0] ? find_case(cases, names[i]) : &cases[i];
        double nanoseconds = time_case(c, divisor, me, meet);
        if (me == 0) printf("%s\"%s\": %.1f", i ? ", " : "{", c->name, nanoseconds);
    }
    if (me == 0) printf("}\n");
    return 0;
}
