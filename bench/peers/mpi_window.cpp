// Times MPI_Put or MPI_Get with a flush, from rank 0 to rank 1, as `allfold bench` does.
// PATTERN is ping or throughput, and LINK is shm or tcp.
#include <mpi.h>
#include "sweep.h"

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  Case c = parse_case(argc, argv);
  MPI_Comm all = MPI_COMM_WORLD;
  const char *pattern = std::getenv("PATTERN"), *link = std::getenv("LINK");
  if (c.dtype != "f32" || (c.op != "put" && c.op != "get") || !pattern || !link) MPI_Abort(all, 2);
  const bool is_put = c.op == "put", is_ping = std::string(pattern) == "ping";
  int rank;
  MPI_Comm_rank(all, &rank);
  for (size_t bytes : c.sizes) {
    int n = bytes / 4;
    // Gets that are in flight together need a buffer each.
    long gets = is_ping || is_put ? 1 : std::clamp<long>((1 << 20) / std::max<size_t>(bytes, 1), 1, 64);
    long between_flushes = is_put && !is_ping ? 1L << 40 : gets;
    std::vector<float> own(n * gets, 1);
    std::vector<float> unshared(n);
    float* part = unshared.data();
    MPI_Win window;
    // On one host, Open MPI shares the memory that it allocates, whichever link it is told to use.
    if (std::string(link) == "shm") MPI_Win_allocate(bytes, 4, MPI_INFO_NULL, all, &part, &window);
    else MPI_Win_create(part, bytes, 4, MPI_INFO_NULL, all, &window);
    std::fill_n(part, n, 2);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    double us = median_batch_us([&](long calls) {
      MPI_Barrier(all);
      auto start = std::chrono::steady_clock::now();
      for (long call = 0, pending = 0; rank == 0 && call < calls; call++) {
        if (is_put) MPI_Put(own.data(), n, MPI_FLOAT, 1, 0, n, MPI_FLOAT, window);
        else MPI_Get(own.data() + pending * n, n, MPI_FLOAT, 1, 0, n, MPI_FLOAT, window);
        if (++pending == between_flushes || call + 1 == calls) {
          MPI_Win_flush(1, window);
          pending = 0;
        }
      }
      std::chrono::duration<double, std::micro> spent = std::chrono::steady_clock::now() - start;
      // The target waits here, where MPI makes progress.
      double each = rank == 0 ? spent.count() / calls : 0;
      MPI_Allreduce(MPI_IN_PLACE, &each, 1, MPI_DOUBLE, MPI_MAX, all);
      return each;
    });
    MPI_Win_sync(window);
    if (is_put && rank == 1 && std::count(part, part + n, 1) != n) MPI_Abort(all, 3);
    if (!is_put && rank == 0 && std::count(own.begin(), own.begin() + n, 2) != n) MPI_Abort(all, 3);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    if (rank == 0) report(bytes, us);
  }
  MPI_Finalize();
}
