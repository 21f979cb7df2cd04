// How floats round: each precision, and the 8-bit floats.

#include "harness.h"

// In any one order, adding in f32 loses the 1 from two of these three sums.
static int sums_that_keep_their_one(allfold_context *c, int r) {
    const float terms[] = {1e8f, 1, -1e8f, 1e8f, 1};
    float sums[3];
    OK(allfold_all_reduce(c, terms + r, sums, 3, ALLFOLD_DTYPE_F32, SUM, NULL));
    return (sums[0] == 1) + (sums[1] == 1) + (sums[2] == 1);
}

// bf16 has no room for the last bit of these.
static float sum_of_fine_values(allfold_context *c) {
    float value = 1 + 0x1p-12f;
    OK(allfold_all_reduce(c, &value, &value, 1, ALLFOLD_DTYPE_F32, SUM, NULL));
    return value;
}

static void choose(void *store, int r) {
    allfold_options *options = local_options();
    allfold_device *device;
    allfold_context *c, *fast, *narrow, *quantised, *again;
    OK(allfold_options_set(options, "transport", "tcp"));
    OK(allfold_options_set(options, "precision", "Reproducible"));
    OK(allfold_device_create(options, &device));
    OK(allfold_context_connect(store, device, r, RANKS, &c));
    REFUSED(allfold_with_precision(c, 0, &fast), "`precision` is 0");
    OK(allfold_with_precision(c, ALLFOLD_PRECISION_FAST, &fast));
    OK(allfold_with_precision(c, ALLFOLD_PRECISION_BF16_WIRE, &narrow));
    OK(allfold_with_precision(c, ALLFOLD_PRECISION_INT8_WIRE, &quantised));
    OK(allfold_with_precision(fast, ALLFOLD_PRECISION_REPRODUCIBLE, &again));

    CHECK(sums_that_keep_their_one(c, r) == 3 && sums_that_keep_their_one(again, r) == 3);
    CHECK(sums_that_keep_their_one(fast, r) < 3);
    CHECK(sum_of_fine_values(fast) == 3 + 0x3p-12f && sum_of_fine_values(narrow) == 3);

    // Beside a 1, a thousandth is less than half of a block's step.
    float terms[2 * RANKS];
    for (int i = 0; i < 2 * RANKS; i++) terms[i] = i % 2 ? 0.001f : 1;
    OK(allfold_all_reduce(quantised, terms, terms, 2 * RANKS, ALLFOLD_DTYPE_F32, SUM, NULL));
    for (int i = 0; i < 2 * RANKS; i++) CHECK(terms[i] == (i % 2 ? 0 : RANKS));

    // The mismatch may reach a rank that is still in the barrier.
    float value = 1;
    if (allfold_barrier(c, NULL) == ALLFOLD_OK)
        FAILS(allfold_all_reduce(r ? c : fast, &value, &value, 1, ALLFOLD_DTYPE_F32, SUM, NULL), ALLFOLD_MISMATCH,
              "reproducible");
    FAILS(allfold_check(c), ALLFOLD_MISMATCH, "reproducible");

    allfold_context *handles[] = {c, fast, narrow, quantised, again};
    for (int i = 0; i < 5; i++) allfold_context_free(handles[i]);
    allfold_device_free(device);
    allfold_options_free(options);
}

static void an_option_or_a_handle_chooses_the_precision(void) {
    allfold_store *store;
    OK(allfold_store_in_memory(&store));
    on_threads(choose, store);
    allfold_store_free(store);
}

static void eight_bit_floats_saturate(allfold_context *c, int r) {
    const struct { allfold_dtype dtype; uint8_t largest; } rows[] = {
        {ALLFOLD_DTYPE_F8E4M3, 0x7e}, {ALLFOLD_DTYPE_F8E5M2, 0x7b}};
    (void)r;
    for (int i = 0; i < 2; i++) {
        const uint8_t in[] = {rows[i].largest, rows[i].largest | 0x80};
        uint8_t sum[2], average[2];
        OK(allfold_all_reduce(c, in, sum, 2, rows[i].dtype, SUM, NULL));
        OK(allfold_all_reduce(c, in, average, 2, rows[i].dtype, ALLFOLD_OP_AVERAGE, NULL));
        CHECK(!memcmp(sum, in, 2) && !memcmp(average, in, 2));
    }
}

void test_precision(void) {
    RUN(an_option_or_a_handle_chooses_the_precision);
    RUN_IN_GROUP(eight_bit_floats_saturate);
}
