#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include "comm/agreement.hpp"
#include "data/stream_shares.hpp"
#include "python/bindings.hpp"
#include "python/options.hpp"

namespace relight::python {
namespace {

using detail::StreamsAccess;

void bind_sampler(nb::module_& module) {
  nb::class_<Sampler>(module, "Sampler")
      .def("__init__",
           [](Sampler* self, const Communicator& comm, const Value& options) {
             new (self) Sampler(comm, sampler_options(options));
           })
      .def("copy", [](const Sampler& self) { return self; })
      .def("next", &Sampler::next, WithoutGil())
      .def("next_global", &Sampler::next_global, WithoutGil())
      .def("skip", &Sampler::skip)
      .def_prop_ro("seed", [](const Sampler& self) { return self.options().seed; })
      .def_prop_ro("position", [](const Sampler& self) {
        const Sampler::Position at = self.position();
        return nb::make_tuple(at.epoch, at.batches, at.samples, at.samples_seen);
      });
}

void for_each_stream(Streams& streams, const SharedState& shared, std::int64_t step,
                     std::size_t samples, nb::handle work) {
  streams.for_each(*shared.open(), step, std::vector<std::size_t>(samples),
                   [&](const Stream& stream) { with_python([&] { work(stream.number); }); });
}

void bind_streams(nb::module_& module) {
  nb::class_<Streams>(module, "Streams")
      .def(
          "__init__",
          [](Streams* self, const Communicator& comm, const Value& options) {
            new (self) Streams(comm, stream_options(options));
          },
          WithoutGil())
      .def_prop_ro("count", [](const Streams& self) { return self.options().count; })
      .def("own_slices",
           [](const Streams& self, std::size_t samples) {
             nb::list slices;
             for (const auto& [stream, first, end] : StreamsAccess::own_slices(self, samples))
               slices.append(nb::make_tuple(stream, first, end));
             return slices;
           })
      .def("for_each", &for_each_stream, WithoutGil())
      .def(
          "from_rank_0",
          [](const Streams& self, const Value& bytes) {
            std::string message(bytes.bytes().begin(), bytes.bytes().end());
            StreamsAccess::group(self)->broadcast(message, 0);
            return Value(Value::Bytes(message.begin(), message.end()));
          },
          WithoutGil());
}

/// The ranks of a loader with lanes.
struct LaneRanks {
  LaneRanks(const Communicator& comm, const Value& options)
      : group(detail::Group::open_shared(comm, {detail::Call::Kind::new_loader})) {
    detail::collectively(
        [&] { detail::require_same(*group, options.string(), "options to a loader with lanes"); });
  }

  /// Adds up the numbers that `fetch` gives on each rank. What it throws is thrown on all.
  [[nodiscard]] std::vector<std::uint64_t> add_up(nb::handle fetch) const {
    std::vector<std::uint64_t> numbers;
    detail::Outcome fetched;
    // Before the ranks meet, so that each fetches while it would else wait.
    fetched.attempt([&] {
      numbers = with_python([&] { return nb::cast<std::vector<std::uint64_t>>(fetch()); });
    });
    detail::collectively([&] {
      group->enter({detail::Call::Kind::next_batch});
      fetched.agree(*group);
      group->all_reduce(numbers, detail::Group::Reduction::sum);
    });
    return numbers;
  }

  std::shared_ptr<detail::Group> group;
};

template <class T>
void bind_sum(nb::module_& module, const char* name) {
  using Array = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  nb::class_<StreamSum<T>>(module, name)
      .def(nb::init<const Streams&, std::size_t>())
      .def("clear", &StreamSum<T>::clear)
      .def(
          "add",
          [](StreamSum<T>& self, int stream, const std::vector<Array>& arrays) {
            std::vector<std::span<const T>> parts;
            parts.reserve(arrays.size());
            for (const Array& array : arrays) parts.emplace_back(array.data(), array.size());
            self.add_parts(stream, parts);
          },
          WithoutGil())
      .def(
          "total_into",
          [](StreamSum<T>& self, const Array& out) {
            const std::span<const T> total = self.total();
            std::copy_n(total.begin(), std::min(total.size(), out.size()), out.data());
          },
          WithoutGil());
}

}  // namespace

void bind_data(nb::module_& module) {
  bind_sampler(module);
  bind_streams(module);
  nb::class_<LaneRanks>(module, "LaneRanks")
      .def(nb::init<const Communicator&, const Value&>(), WithoutGil())
      .def("add_up", &LaneRanks::add_up, WithoutGil());
  bind_sum<float>(module, "FloatSum");
  bind_sum<double>(module, "DoubleSum");
}

}  // namespace relight::python
