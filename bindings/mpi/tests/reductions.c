// The reductions that allfold has no kernel for, against loops in C.
#include <complex.h>
#include <math.h>

#include "harness.h"

static int value_at(int rank, int index) { return (rank * 7 + index * 13 + index / 5) % 4; }

// Enough pairs that allfold cuts them into pieces. Many values tie.
void locations(void) {
    enum { COUNT = 100001 };
    struct { double value; int rank; } *own = malloc(COUNT * sizeof *own), *least = malloc(COUNT * sizeof *least);
    struct { short value; int rank; } *most = malloc(COUNT * sizeof *most);
    for (int i = 0; i < COUNT; i++) {
        own[i].value = most[i].value = value_at(rank, i);
        own[i].rank = most[i].rank = rank;
    }
    MPI_Allreduce(own, least, COUNT, MPI_DOUBLE_INT, MPI_MINLOC, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, most, COUNT, MPI_SHORT_INT, MPI_MAXLOC, MPI_COMM_WORLD);
    for (int i = 0; i < COUNT; i++) {
        int low = 0, high = 0;
        for (int other = 1; other < size; other++) {
            if (value_at(other, i) < value_at(low, i)) low = other;
            if (value_at(other, i) > value_at(high, i)) high = other;
        }
        CHECK(least[i].value == value_at(low, i) && least[i].rank == low);
        CHECK(most[i].value == value_at(high, i) && most[i].rank == high);
    }
    free(own);
    free(least);
    free(most);
}

// The map x -> scale * x + shift. Its datatype leaves out `gap`.
struct map {
    unsigned scale, gap, shift;
};

static MPI_Datatype map_type;

static struct map map_at(int rank, int index) { return (struct map){2 * (rank + index) + 3, 77, rank ^ index}; }

static void compose(void *first, void *second, int *count, MPI_Datatype *type) {
    struct map *outer = first, *inner = second;
    CHECK(*type == map_type);
    for (int i = 0; i < *count; i++) {
        inner[i].shift = outer[i].scale * inner[i].shift + outer[i].shift;
        inner[i].scale *= outer[i].scale;
    }
}

// `maps` holds the composition of the first `ranks` ranks' maps, from number `first` on.
static void check_maps(const struct map *maps, int first, int count, int ranks) {
    for (int i = 0; i < count; i++) {
        struct map expected = {1, 77, 0};
        for (int other = ranks - 1; other >= 0; other--) {
            struct map outer = map_at(other, first + i);
            compose(&outer, &expected, &(int){1}, &map_type);
        }
        CHECK(!memcmp(&maps[i], &expected, sizeof expected));
    }
}

void order_of_operands(void) {
    MPI_Op op;
    MPI_Request request;
    MPI_Type_vector(2, 1, 2, MPI_UNSIGNED, &map_type);
    MPI_Type_commit(&map_type);
    MPI_Op_create(compose, 0, &op);
    for (int block = 1; block < 20000; block *= 101) {
        int count = block * size;
        struct map *own = malloc(count * sizeof *own), *result = malloc(count * sizeof *result);
        for (int i = 0; i < count; i++) own[i] = result[i] = map_at(rank, i);
        MPI_Iallreduce(own, result, count, map_type, op, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        check_maps(result, 0, count, size);
        MPI_Scan(own, result, count, map_type, op, MPI_COMM_WORLD);
        check_maps(result, 0, count, rank + 1);
        MPI_Exscan(own, result, count, map_type, op, MPI_COMM_WORLD);
        if (rank > 0) check_maps(result, 0, count, rank);
        MPI_Reduce(own, rank == 1 ? result : NULL, count, map_type, op, 1, MPI_COMM_WORLD);
        if (rank == 1) check_maps(result, 0, count, size);
        MPI_Reduce_scatter_block(MPI_IN_PLACE, own, block, map_type, op, MPI_COMM_WORLD);
        check_maps(own, block * rank, block, size);
        free(own);
        free(result);
    }
    MPI_Op_free(&op);
    MPI_Type_free(&map_type);
}

static void add_items(void *first, void *second, int *count, MPI_Datatype *type) {
    int bytes;
    MPI_Type_size(*type, &bytes);
    for (int i = 0; i < *count * bytes / 8; i++) ((long *)second)[i] += ((long *)first)[i];
}

// The operation still gets a usable datatype after the program has freed both.
void one_large_item(void) {
    enum { COUNT = 200000 };
    long *values = malloc(COUNT * sizeof *values);
    MPI_Datatype matrix;
    MPI_Request request;
    MPI_Op op;
    for (int i = 0; i < COUNT; i++) values[i] = i;
    MPI_Type_contiguous(COUNT, MPI_LONG, &matrix);
    MPI_Type_commit(&matrix);
    MPI_Op_create(add_items, 1, &op);
    MPI_Iallreduce(MPI_IN_PLACE, values, 1, matrix, op, MPI_COMM_WORLD, &request);
    MPI_Type_free(&matrix);
    MPI_Op_free(&op);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT; i++) CHECK(values[i] == i * size);
    free(values);
}

// Of any size, near overflow and underflow, with few or many bits, and close enough to cancel.
#define RANDOM_FLOAT(Type)                                                                           \
    static Type random_##Type(int exponent) {                                                        \
        Type special[] = {0, INFINITY, NAN}, value = random_bits() >> random_below(64);              \
        if (random_below(2)) value += (Type)random_bits() * 0x1p-64;                                 \
        value = value * (Type)ldexpl(1, exponent / 2 - 64) * (Type)ldexpl(1, exponent / 2);          \
        return (random_below(20) ? value : special[random_below(3)]) * (random_below(2) ? 1 : -1);   \
    }                                                                                                \
                                                                                                     \
    static void check_##Type(MPI_Datatype type) {                                                    \
        int exponents[] = {0, 0, 8200, -8200, 16380, -16380, -16440};                                \
        for (int i = 0; i < 10000; i++) {                                                            \
            int exponent = exponents[random_below(LENGTH(exponents))];                               \
            Type a = random_##Type(exponent), b = random_##Type(exponent + random_below(140) - 70);  \
            if (!random_below(8)) b = -a + b * 0x1p-60;                                              \
            Type got[] = {b, b, b}, expected[] = {a + b, a * b, a < b ? a : b};                      \
            MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN};                                             \
            for (int op = 0; op < (a < b || a > b ? 3 : 2); op++) {                                  \
                MPI_Reduce_local(&a, &got[op], 1, type, ops[op]);                                    \
                CHECK(got[op] == expected[op] ? 1 / got[op] == 1 / expected[op]                      \
                                              : got[op] != got[op] && expected[op] != expected[op]); \
            }                                                                                        \
        }                                                                                            \
    }

typedef long double long_double;
__extension__ typedef _Float128 binary128;
RANDOM_FLOAT(long_double)
RANDOM_FLOAT(binary128)

void long_doubles(void) {
    check_long_double(MPI_LONG_DOUBLE);
    check_binary128(MPI_REAL16);
    long double complex product = rank + 1 + 2 * I, expected = 1;
    MPI_Allreduce(MPI_IN_PLACE, &product, 1, MPI_C_LONG_DOUBLE_COMPLEX, MPI_PROD, MPI_COMM_WORLD);
    for (int other = 0; other < size; other++) expected *= other + 1 + 2 * I;
    CHECK(product == expected);
}

// Any number but 0 is true, even if two have no bit in common.
void logical_operations(void) {
    int own[] = {1 << rank, rank == 1 ? 4 : 0, 0}, all[3], any[3], odd[3];
    MPI_Allreduce(own, all, 3, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    MPI_Allreduce(own, any, 3, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    MPI_Allreduce(own, odd, 3, MPI_INT, MPI_LXOR, MPI_COMM_WORLD);
    CHECK(all[0] == 1 && all[1] == 0 && all[2] == 0 && any[0] == 1 && any[1] == 1 && any[2] == 0);
    CHECK(odd[0] == size % 2 && odd[1] == 1 && odd[2] == 0);
}

void misaligned_buffers(void) {
    _Alignas(8) char input[9], output[11];
    double value = rank + 1;
    memcpy(input + 1, &value, 8);
    MPI_Allreduce(input + 1, output + 3, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    memcpy(&value, output + 3, 8);
    CHECK(value == size * (size + 1) / 2);

    // Only one rank's call needs a copy, and it is the same call as the others'.
    value = rank + 1;
    memcpy(input + 1, &value, 8);
    MPI_Allreduce(MPI_IN_PLACE, rank == 1 ? (void *)(input + 1) : &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 1) memcpy(&value, input + 1, 8);
    CHECK(value == size * (size + 1) / 2);
}

void persistent_collectives_in_any_order(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int own = 0, sum, most;
    MPI_Allreduce_init(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Allreduce_init(&own, &most, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[1]);
    for (int round = 1; round < 4; round++) {
        own = round * rank;
        MPI_Start(&requests[rank % 2]);
        MPI_Start(&requests[1 - rank % 2]);
        MPI_Waitall(2, requests, statuses);
        CHECK(sum == round * size * (size - 1) / 2 && most == round * (size - 1));
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}
