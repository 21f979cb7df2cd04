// Steps of a gradient-boosting library: ranks share their labels, sum a histogram, and agree on
// its best bin with a reduction of their own.
//
//   cmake -S . -B build && cmake --build build
//   allfold run -n 4 -- build/histogram

#include <allfold.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T *)>;

void check(allfold_status status) {
    if (status != ALLFOLD_OK) throw std::runtime_error(allfold_error_message());
}

std::vector<std::string> all_gather(const allfold_context *context, const std::string &ours) {
    allfold_bytes *list;
    check(allfold_all_gather_bytes(context, ours.data(), ours.size(), &list, nullptr));
    Owned<allfold_bytes> owner(list, allfold_bytes_free);
    std::vector<std::string> all;
    for (size_t rank = 0; rank < allfold_bytes_count(list); rank++) {
        size_t length;
        const void *data = allfold_bytes_get(list, rank, &length);
        all.emplace_back(static_cast<const char *>(data), length);
    }
    return all;
}

// Eight bytes, so that it can travel as one element.
struct alignas(8) Split {
    float gain;
    int32_t bin;
};

void keep_better(void *, void *left, const void *right, size_t count) noexcept {
    auto *ours = static_cast<Split *>(left);
    std::transform(ours, ours + count, static_cast<const Split *>(right), ours, [](Split a, Split b) {
        return a.gain > b.gain || (a.gain == b.gain && a.bin < b.bin) ? a : b;
    });
}

bool run(const allfold_context *world) {
    const int rank = allfold_rank(world), size = allfold_size(world);
    const auto labels = all_gather(world, "shard " + std::string(rank + 1, '*'));

    // Rank r has one row in each bin from r on. Each rank gets the total of one bin to judge.
    std::vector<double> histogram(size);
    std::fill(histogram.begin() + rank, histogram.end(), 1.0);
    double total;
    check(allfold_reduce_scatter(world, histogram.data(), &total, 1, ALLFOLD_DTYPE_F64,
                                 ALLFOLD_OP_SUM, nullptr));

    allfold_op better;
    check(allfold_op_create(ALLFOLD_DTYPE_U64, keep_better, nullptr, nullptr, &better));
    Split best{static_cast<float>(total), rank};
    const auto status = allfold_all_reduce(world, &best, &best, 1, ALLFOLD_DTYPE_U64, better, nullptr);
    allfold_op_free(better);
    check(status);

    if (rank == 0) std::cout << "best bin: " << best.bin << ", on " << labels.at(best.bin) << '\n';
    return best.bin == size - 1 && best.gain == size && labels.back() == "shard " + std::string(size, '*');
}

}  // namespace

int main() try {
    allfold_context *world;
    check(allfold_context_create(nullptr, &world));
    Owned<allfold_context> owner(world, allfold_context_free);
    return run(world) ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
}
