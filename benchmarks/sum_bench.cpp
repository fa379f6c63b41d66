// A sum over 16 streams in fixed order, against MPI_Allreduce, on gradients of two sizes.
#include <algorithm>
#include <iostream>
#include <numeric>

#include "base/clock.hpp"
#include "base/text.hpp"
#include "relight/relight.hpp"

namespace {

using namespace relight;

constexpr int stream_count = 16;
constexpr int rounds = 9;

double slowest_seconds(const std::function<void()>& work) {
  MPI_Barrier(MPI_COMM_WORLD);
  const detail::Stopwatch stopwatch;
  work();
  double seconds = stopwatch.seconds();
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

void compare(const Communicator& world, int size) {
  const std::vector<float> gradient(static_cast<std::size_t>(size), 1);
  std::vector<float> plain(gradient.size());
  std::vector<std::size_t> batch(stream_count);
  Streams streams(world, {.count = stream_count});
  StreamSum<float> sum(streams, gradient.size());
  const auto for_each_stream = [&](const std::function<void(const Stream&)>& work) {
    streams.for_each(State(), 0, batch, work);
  };
  float total = 0;
  const std::vector<std::function<void()>> parts = {
      [&] { for_each_stream([&](const Stream& stream) { sum.add(stream.number, gradient); }); },
      [&] { total = sum.total().back(); },
      [&] {
        bool is_first = true;
        for_each_stream([&](const Stream& /*stream*/) {
          if (std::exchange(is_first, false)) {
            plain = gradient;
          } else {
            std::ranges::transform(plain, gradient, plain.begin(), std::plus());
          }
        });
      },
      [&] { MPI_Allreduce(MPI_IN_PLACE, plain.data(), size, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); }};

  std::vector<std::vector<double>> seconds(parts.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < parts.size(); ++i) seconds[i].push_back(slowest_seconds(parts[i]));
    if (total != stream_count || plain.back() != stream_count)
      throw std::runtime_error("a sum is wrong");
  }
  std::vector<double> ms;
  for (std::vector<double>& times : seconds) {
    std::ranges::sort(times);
    ms.push_back(times[rounds / 2] * 1e3);
  }
  if (world.rank() != 0) return;
  const auto text = [](double number) { return detail::format_fixed(number, 2); };
  std::cout << size << " floats, ms: fixed order " << text(ms[0]) << " on the rank + "
            << text(ms[1]) << " across ranks; plain " << text(ms[2]) << " + " << text(ms[3])
            << ". Ratio across ranks " << text(ms[1] / ms[3]) << ", in all "
            << text((ms[0] + ms[1]) / (ms[2] + ms[3])) << " (target: at most 2)\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const MpiSession mpi(argc, argv);
  for (const int size : {1'000'000, 124'000'000}) compare(MPI_COMM_WORLD, size);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
