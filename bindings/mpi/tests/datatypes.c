// Derived datatypes.
#include <stddef.h>

#include "harness.h"

static int between(int least, int most) { return least + random_below(most - least + 1); }

// Each random number has a statement of its own, so that no compiler draws them in another order.
static MPI_Datatype random_type(int depth) {
    MPI_Datatype basics[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_DOUBLE_INT, MPI_C_FLOAT_COMPLEX}, new;
    if (depth == 0) return basics[random_below(LENGTH(basics))];
    MPI_Datatype olds[3];
    MPI_Aint offsets[3], lower, extent;
    int lens[3], indices[3], sizes[3], starts[3], distributions[3], blocks[3], processes[3], ranks = 1;
    int count = between(1, 3), order = random_below(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    for (int i = 0; i < count; i++) {
        olds[i] = random_type(i ? random_below(depth) : depth - 1);
        lens[i] = between(1, 3);
        indices[i] = between(-4, 8);
        offsets[i] = 8 * between(-20, 40);
        starts[i] = between(0, 2);
        sizes[i] = lens[i] + starts[i] + between(0, 2);
        distributions[i] = random_below(2) ? MPI_DISTRIBUTE_BLOCK : MPI_DISTRIBUTE_CYCLIC;
        blocks[i] = distributions[i] == MPI_DISTRIBUTE_CYCLIC ? between(1, 2) : MPI_DISTRIBUTE_DFLT_DARG;
        ranks *= processes[i] = sizes[i] > 3 ? between(1, 2) : 1;
    }
    MPI_Type_get_extent(olds[0], &lower, &extent);
    switch (random_below(10)) {
        case 0: MPI_Type_contiguous(count, olds[0], &new); break;
        case 1: MPI_Type_vector(count, lens[0], indices[0], olds[0], &new); break;
        case 2: MPI_Type_create_hvector(count, lens[0], offsets[0], olds[0], &new); break;
        case 3: MPI_Type_indexed(count, lens, indices, olds[0], &new); break;
        case 4: MPI_Type_create_hindexed(count, lens, offsets, olds[0], &new); break;
        case 5: MPI_Type_create_indexed_block(count, lens[0], indices, olds[0], &new); break;
        case 6: MPI_Type_create_struct(count, lens, offsets, olds, &new); break;
        case 7: MPI_Type_create_resized(olds[0], offsets[0], extent + 8 * starts[0], &new); break;
        case 8: MPI_Type_create_subarray(count, sizes, lens, starts, order, olds[0], &new); break;
        default:
            MPI_Type_create_darray(ranks, random_below(ranks), count, sizes, distributions, blocks, processes, order,
                                   olds[0], &new);
    }
    return new;
}

static uint64_t checksum(const unsigned char *bytes, size_t count) {
    uint64_t sum = 0;
    while (count--) sum = sum * 1099511628211u + *bytes++;
    return sum;
}

// Prints the bounds and the bytes of random datatypes. .ci/mpi compares that with MPICH's output.
void layouts(void) {
    enum { ROOM = 1 << 17 };
    static unsigned char memory[2 * ROOM], packed[ROOM];
    for (int i = 0; i < 2 * ROOM; i++) memory[i] = random_bits() >> 30;
    for (int i = 0; i < 2000; i++) {
        MPI_Datatype type = random_type(1 + i % 3);
        MPI_Aint lower, extent, true_lower, true_extent;
        int bytes, position = 0;
        MPI_Type_commit(&type);
        MPI_Type_size(type, &bytes);
        MPI_Type_get_extent(type, &lower, &extent);
        MPI_Type_get_true_extent(type, &true_lower, &true_extent);
        if (2 * bytes <= ROOM && labs(true_lower) + true_extent + extent <= ROOM)
            MPI_Pack(memory + ROOM, 2, type, packed, ROOM, &position, MPI_COMM_SELF);
        printf("%d: %d bytes, bounds %ld+%ld, data %ld+%ld, packed %d %lx\n", i, bytes, lower, extent, true_lower,
               true_extent, position, checksum(packed, position));
    }
}

void bound_markers(void) {
    MPI_Datatype type;
    MPI_Aint lower, extent;
    int values[] = {0, 1, 2, 3, 4, 5}, got[2];
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){-4, 4, 8}, (MPI_Datatype[]){MPI_LB, MPI_INT, MPI_UB}, &type);
    MPI_Type_commit(&type);
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Sendrecv(values, 2, type, 0, 0, got, 2, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    CHECK(lower == -4 && extent == 12 && got[0] == 1 && got[1] == 4);
    MPI_Type_free(&type);
}

void external32(void) {
    char packed[32];
    struct mixed { long integer; long double real; short pair[2]; } out = {-3, -1.1L, {258, -2}}, in = {0};
    MPI_Aint offsets[] = {0, offsetof(struct mixed, real), offsetof(struct mixed, pair)}, end = 0, position = 0;
    MPI_Datatype type;
    MPI_Type_create_struct(3, (int[]){1, 1, 2}, offsets, (MPI_Datatype[]){MPI_LONG, MPI_LONG_DOUBLE, MPI_SHORT}, &type);
    MPI_Type_commit(&type);
    MPI_Pack_external("external32", &out, 1, type, packed, sizeof packed, &end);
    MPI_Unpack_external("external32", packed, end, &position, &in, 1, type);
    CHECK(in.integer == -3 && in.real == -1.1L && in.pair[0] == 258 && in.pair[1] == -2);
    CHECK(end == 24 && !memcmp(packed, "\xff\xff\xff\xfd\xbf\xff\x19\x99", 8) && !memcmp(packed + 20, "\1\2\xff\xfe", 4));
}

// The two ends describe the same data differently, and a message may end within an item.
void typed_messages(void) {
    int sent[5] = {1, 2, 3, 4, 5}, matrix[3][4] = {{0}}, count, elements;
    MPI_Datatype column, columns, absolute;
    MPI_Status status;
    MPI_Aint address;
    MPI_Type_vector(3, 1, 4, MPI_INT, &column);
    MPI_Type_create_resized(column, 0, sizeof(int), &columns);
    MPI_Type_commit(&columns);
    MPI_Get_address(sent, &address);
    MPI_Type_create_hindexed_block(1, 5, &address, MPI_INT, &absolute);
    MPI_Type_commit(&absolute);
    MPI_Sendrecv(MPI_BOTTOM, 1, absolute, next, 0, matrix, 4, columns, previous, 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, columns, &count);
    MPI_Get_elements(&status, columns, &elements);
    CHECK(count == MPI_UNDEFINED && elements == 5);
    CHECK(!memcmp(matrix, (int[3][4]){{1, 4}, {2, 5}, {3}}, sizeof matrix));

    CHECK(size <= 4);
    MPI_Allgather((int[]){rank, 10 + rank, 20 + rank}, 3, MPI_INT, matrix, 1, columns, MPI_COMM_WORLD);
    for (int i = 0; i < 3 * size; i++) CHECK(matrix[i % 3][i / 3] == i % 3 * 10 + i / 3);

    // The root's buffer is only read.
    static const int constant[3][4] = {{6}, {7}, {8}};
    if (rank == 0) MPI_Bcast((void *)constant, 1, columns, 0, MPI_COMM_WORLD);
    else MPI_Bcast(sent, 3, MPI_INT, 0, MPI_COMM_WORLD);
    CHECK(rank == 0 || (sent[0] == 6 && sent[2] == 8 && sent[3] == 4));
    MPI_Type_free(&column);
    MPI_Type_free(&columns);
    MPI_Type_free(&absolute);
}
