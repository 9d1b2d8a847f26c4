#include "isx.h"

/* The loader picks the widest version that the CPU has, so one build runs anywhere. */
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
#define FOR_EACH_CPU __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define FOR_EACH_CPU
#endif

/* ---- Division by multiplication ----
 *
 * With s = 31 + ceil(log2 d) and m = floor(2^s / d) + 1, n * m >> s is n / d for every n below
 * 2^31, and the product fits in 64 bits (Granlund and Montgomery, 1994). */

typedef struct {
    uint64_t multiplier;
    unsigned shift;
} divisor_t;

static divisor_t divisor_for(uint32_t d) {
    unsigned shift = 31;
    while (UINT64_C(1) << (shift - 31) < d) shift++;
    return (divisor_t){(UINT64_C(1) << shift) / d + 1, shift};
}

static inline uint64_t divide(uint32_t n, divisor_t by) { return n * by.multiplier >> by.shift; }

/* ---- Keys ---- */

enum { LANES = 32, DRAWS = 64 * LANES };

static const uint64_t MULTIPLIER = 6364136223846793005U;

/* Lane i is i steps ahead of lane 0, and all leap LANES steps at a time. So together they give
 * the one stream in order, and no lane waits for another's multiplication. */
typedef struct {
    uint64_t states[LANES];
    uint64_t leap_multiplier, leap_increment;
} generator_t;

static void seed(generator_t *generator, uint64_t pe) {
    uint64_t increment = 2 * pe + 1, state = MULTIPLIER * (increment + pe) + increment;
    generator->leap_multiplier = 1;
    generator->leap_increment = 0;
    for (int lane = 0; lane < LANES; lane++) {
        generator->states[lane] = state;
        state = MULTIPLIER * state + increment;
        generator->leap_multiplier *= MULTIPLIER;
        generator->leap_increment = MULTIPLIER * generator->leap_increment + increment;
    }
}

static inline void draw(generator_t *restrict generator, uint32_t *restrict draws) {
    for (int row = 0; row < DRAWS; row += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            uint64_t state = generator->states[lane];
            uint32_t word = (uint32_t)((state ^ state >> 18) >> 27), turn = (uint32_t)(state >> 59);
            draws[row + lane] = word >> turn | word << (-turn & 31);
            generator->states[lane] =
                generator->leap_multiplier * state + generator->leap_increment;
        }
    }
}

FOR_EACH_CPU
static void generate(uint32_t *keys, int64_t n_keys, uint32_t pe, uint32_t max_key) {
    /* Draws below this are dropped, or small keys would be a little likelier than large ones. */
    const uint32_t threshold = -max_key % max_key;
    generator_t generator;
    seed(&generator, pe);
    uint32_t draws[DRAWS];
    for (int64_t made = 0; made < n_keys;) {
        draw(&generator, draws);
        if (threshold == 0 && n_keys - made >= DRAWS) { /* max_key is a power of two */
            for (int i = 0; i < DRAWS; i++) keys[made + i] = draws[i] & (max_key - 1);
            made += DRAWS;
            continue;
        }
        for (int i = 0; i < DRAWS && made < n_keys; i++)
            if (draws[i] >= threshold) keys[made++] = draws[i] % max_key;
    }
}

void isx_generate(uint32_t *keys, int64_t n_keys, uint32_t pe, uint32_t max_key) {
    generate(keys, n_keys, pe, max_key);
}

/* ---- Buckets ---- */

bool isx_count(const uint32_t *keys, int64_t n_keys, uint32_t width, int64_t *sizes,
               uint32_t n_buckets) {
    divisor_t by_width = divisor_for(width);
    for (int64_t i = 0; i < n_keys; i++) {
        uint64_t bucket = divide(keys[i], by_width);
        if (bucket >= n_buckets) return false;
        sizes[bucket]++;
    }
    return true;
}

bool isx_bucketize(const uint32_t *keys, int64_t n_keys, uint32_t width, int64_t *next,
                   uint32_t n_buckets, uint32_t *grouped) {
    divisor_t by_width = divisor_for(width);
    for (int64_t i = 0; i < n_keys; i++) {
        uint64_t bucket = divide(keys[i], by_width);
        if (bucket >= n_buckets) return false;
        uint64_t place = (uint64_t)next[bucket]++;
        if (place >= (uint64_t)n_keys) return false;
        grouped[place] = keys[i];
    }
    return true;
}

/* ---- The local sort ---- */

/* Nearly every count is a cache miss, so each is asked for this many keys ahead. */
enum { LOOK_AHEAD = 64 };

bool isx_tally(const uint32_t *keys, int64_t n_keys, uint32_t lowest, uint32_t *counts,
               uint32_t width) {
    for (int64_t i = 0; i < n_keys; i++) {
        uint32_t slot = keys[i] - lowest;
        uint32_t later = keys[i + LOOK_AHEAD < n_keys ? i + LOOK_AHEAD : i] - lowest;
        if (slot >= width || later >= width) return false;
        __builtin_prefetch(&counts[later], 1);
        counts[slot]++;
    }
    return true;
}
