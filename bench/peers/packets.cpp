// Counts the packets that an RDMA device sends for each call of allfold or, with -DWITH_MPI, of an MPI.
// All ranks must be on the one device whose counter is the argument. `.ci/rdma packets` runs it.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <vector>

#ifdef WITH_MPI
#include <mpi.h>
int start() {
  int rank;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}
void barrier() { MPI_Barrier(MPI_COMM_WORLD); }
void all_reduce(float* data, int n) { MPI_Allreduce(MPI_IN_PLACE, data, n, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); }
void broadcast(float* data, int n) { MPI_Bcast(data, n, MPI_FLOAT, 0, MPI_COMM_WORLD); }
void finish() { MPI_Finalize(); }
#else
#include <allfold.h>
allfold_context* world;
void check(allfold_status status) {
  if (status == ALLFOLD_OK) return;
  std::fprintf(stderr, "%s\n", allfold_error_message());
  std::exit(1);
}
int start() {
  check(allfold_context_create(nullptr, &world));
  return allfold_rank(world);
}
void barrier() { check(allfold_barrier(world, nullptr)); }
void all_reduce(float* data, int n) {
  check(allfold_all_reduce(world, data, data, n, ALLFOLD_DTYPE_F32, ALLFOLD_OP_SUM, nullptr));
}
void broadcast(float* data, int n) { check(allfold_broadcast(world, data, n, ALLFOLD_DTYPE_F32, 0, nullptr)); }
void finish() { allfold_context_free(world); }
#endif

int main(int argc, char** argv) {
  if (argc != 2) return std::fprintf(stderr, "usage: %s COUNTER\n", argv[0]), 2;
  int rank = start();
  // No rank makes a call while rank 0 reads.
  auto read_counter = [&] {
    long packets = 0;
    barrier();
    if (rank == 0 && !(std::ifstream(argv[1]) >> packets)) std::abort();
    barrier();
    return packets;
  };
  // The median of three batches, less the packets of the barriers. A first call makes the links.
  auto report = [&](const char* name, int bytes, const std::function<void()>& call) {
    int calls = bytes <= 1024 ? 120 : bytes <= 65536 ? 16 : 3;
    double batches[3];
    call();
    for (double& batch : batches) {
      long before = read_counter(), begun = read_counter();
      for (int i = 0; i < calls; i++) call();
      batch = double(read_counter() - begun - (begun - before)) / calls;
    }
    std::sort(batches, batches + 3);
    if (rank == 0) std::printf("%-10s %8d B %8.1f packets\n", name, bytes, batches[1]);
  };
  report("barrier", 0, barrier);
  std::vector<float> data(1 << 18);
  for (int bytes : {8, 1 << 10, 1 << 16, 1 << 20}) report("all_reduce", bytes, [&] { all_reduce(data.data(), bytes / 4); });
  for (int bytes : {8, 1 << 20}) report("broadcast", bytes, [&] { broadcast(data.data(), bytes / 4); });
  finish();
}
