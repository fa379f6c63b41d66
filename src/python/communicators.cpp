#include <nanobind/stl/array.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "base/text.hpp"
#include "base/worker.hpp"
#include "comm/launcher.hpp"
#include "python/bindings.hpp"
#include "relight/run.hpp"

#ifndef RELIGHT_WITHOUT_MPI
#include "mpi/group.hpp"
#endif

namespace relight::python {
namespace {

using detail::Group;

nb::object memory_of(void* data, std::size_t bytes) {
  return nb::steal(PyMemoryView_FromMemory(static_cast<char*>(data), static_cast<Py_ssize_t>(bytes),
                                           PyBUF_WRITE));
}

/// Ranks that a Python object connects: see `gloo` and `mpi` in `relight._launch`.
class ChannelGroup final : public Group {
 public:
  ChannelGroup(int rank, int size, Held channel, detail::Worker* worker = nullptr)
      : Group(rank, size), channel_(std::move(channel)), worker_(worker) {}

  void broadcast_bytes(std::span<char> bytes, int root) override {
    if (bytes.empty()) return;
    complete([&] { return call("broadcast", memory_of(bytes.data(), bytes.size()), root); });
  }

  void all_reduce(std::span<std::uint64_t> numbers, Reduction reduction) override {
    constexpr std::array names = {"max", "sum", "or", "xor"};
    if (numbers.empty()) return;
    complete([&] {
      return call("all_reduce", memory_of(numbers.data(), numbers.size_bytes()),
                  names.at(static_cast<std::size_t>(reduction)));
    });
  }

  void send_receive(std::span<const Message> sends, std::span<const Message> receives) override {
    if (sends.empty() && receives.empty()) return;
    const auto listed = [](std::span<const Message> messages) {
      nb::list list;
      for (const Message& message : messages) {
        if (message.size > 0)
          list.append(nb::make_tuple(message.peer, memory_of(message.data, message.size)));
      }
      return list;
    };
    complete([&] { return call("send_receive", listed(sends), listed(receives)); });
  }

  void close() override {
    if (maximum_) finish_maximum();
    if (worker_ != nullptr) checked([&] { call("close"); });
  }

  std::unique_ptr<Group> for_background(detail::Worker& worker) override {
    std::unique_ptr<ChannelGroup> group;
    checked([&] {
      group = std::make_unique<ChannelGroup>(rank(), size(), hold(call("for_background")), &worker);
      group->allows_threads_ = nb::cast<bool>(group->channel_->attr("allows_threads"));
    });
    return group;
  }

  void throw_if_abandoned() const override {
    if (worker_ != nullptr) worker_->throw_if_abandoned();
  }

 protected:
  void start_maximum(const detail::CallWords& words) override {
    checked([&] { maximum_ = hold(call("start_maximum", words)); });
  }

  detail::CallWords finish_maximum() override {
    detail::CallWords words{};
    checked([&] { words = nb::cast<detail::CallWords>((*std::exchange(maximum_, nullptr))()); });
    return words;
  }

 private:
  template <class... Arguments>
  nb::object call(const char* method, const Arguments&... arguments) const {
    return channel_->attr(method)(arguments...);
  }

  static void checked(const std::function<void()>& work) {
    try {
      with_python(work);
    } catch (const CallbackError& error) {
      throw IoError(detail::cat("the ranks have lost touch: ", error.what()));
    }
  }

  /// In the background, `start` gives a function that says whether the call is done, after a moment
  /// at most. It touches the memory only then, so the call can be abandoned.
  void complete(const std::function<nb::object()>& start) const {
    if (worker_ == nullptr) {
      checked([&] { start(); });
      return;
    }
    Held is_done;
    std::exception_ptr error;
    const detail::Worker::Step step = [&] {
      bool done = true;
      try {
        checked([&] {
          if (!is_done) is_done = hold(start());
          done = nb::cast<bool>((*is_done)());
        });
      } catch (const Error&) {
        error = std::current_exception();
      }
      return done;
    };
    throw_if_abandoned();
    allows_threads_ ? worker_->poll(step) : worker_->delegate(step);
    if (error) std::rethrow_exception(error);
  }

  Held channel_;
  detail::Worker* worker_;
  bool allows_threads_ = true;
  Held maximum_;
};

/// A rank that fails may be alone, and MPI_Finalize would make it wait for the others for ever.
void at_orderly_exit(std::function<void()> finalize) {
  static const pid_t owner = ::getpid();
  ::on_exit(
      [](int status, void* work) {
        if ((status == 0 || status == Run::requeue_status) && ::getpid() == owner)
          (*static_cast<std::function<void()>*>(work))();
      },
      new std::function(std::move(finalize)));
}

/// The addresses are those of MPI_Finalized and MPI_Finalize, since Python has ended by then.
void finalize_mpi_at_exit(nb::handle ask_address, nb::handle finalize_address) {
  const auto ask = reinterpret_cast<int (*)(int*)>(PyLong_AsVoidPtr(ask_address.ptr()));
  const auto finalize = reinterpret_cast<int (*)()>(PyLong_AsVoidPtr(finalize_address.ptr()));
  at_orderly_exit([ask, finalize] {
    int was_finalized = 0;
    ask(&was_finalized);
    if (was_finalized == 0) finalize();
  });
}

#ifndef RELIGHT_WITHOUT_MPI
/// MPI runs from the first use until the process exits.
Communicator mpi_world() {
  static int no_count = 0;
  static char** no_arguments = nullptr;
  static MpiSession* session = nullptr;
  if (session == nullptr) {
    session = new MpiSession(no_count, no_arguments);
    at_orderly_exit([] { delete session; });
  }
  return MPI_COMM_WORLD;
}
#endif

}  // namespace

void bind_communicators(nb::module_& module) {
  module.def("finalize_mpi_at_exit", &finalize_mpi_at_exit);
  module.def("refuse_worlds_of_one",
             [](const Value& library) { detail::refuse_worlds_of_one(library.string()); });
  nb::class_<Communicator> communicator(module, "Communicator");
#ifndef RELIGHT_WITHOUT_MPI
  communicator.def_static("mpi_world", &mpi_world, WithoutGil())
      .def_static("from_fortran", &detail::communicator_of_fortran);
#endif
  module.attr("has_mpi") = nb::hasattr(communicator, "mpi_world");
#ifdef OPEN_MPI
  module.attr("has_open_mpi") = true;
#else
  module.attr("has_open_mpi") = false;
#endif
  communicator.def_static("solo", &Communicator::solo)
      .def_static("over",
                  [](nb::handle channel, int rank, int size) {
                    return Group::communicator(rank, size, [rank, size, held = hold(channel)] {
                      return std::make_unique<ChannelGroup>(rank, size, held);
                    });
                  })
      .def_prop_ro("rank", &Communicator::rank)
      .def_prop_ro("size", &Communicator::size);
}

}  // namespace relight::python
