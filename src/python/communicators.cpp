#include <nanobind/stl/array.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "base/text.hpp"
#include "base/worker.hpp"
#include "mpi/group.hpp"
#include "python/bindings.hpp"
#include "relight/run.hpp"

namespace relight::python {
namespace {

using detail::Group;

nb::object memory_of(void* data, std::size_t bytes) {
  return nb::steal(PyMemoryView_FromMemory(static_cast<char*>(data), static_cast<Py_ssize_t>(bytes),
                                           PyBUF_WRITE));
}

/// Ranks that a Python object connects: see `relight._launch.gloo`.
class ChannelGroup final : public Group {
 public:
  ChannelGroup(int rank, int size, Held channel, const detail::Worker* worker = nullptr)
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

  void all_to_all(std::span<std::uint64_t> numbers) override {
    complete([&] { return call("all_to_all", memory_of(numbers.data(), numbers.size_bytes())); });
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
    Held channel;
    checked([&] { channel = hold(call("for_background")); });
    return std::make_unique<ChannelGroup>(rank(), size(), std::move(channel), &worker);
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

  /// In the background, `start` gives a function that waits for a moment and says whether the
  /// call is done. It touches the memory only then, so the call can be abandoned.
  void complete(const std::function<nb::object()>& start) const {
    Held is_done;
    checked([&] { is_done = hold(start()); });
    for (bool done = worker_ == nullptr; !done;) {
      throw_if_abandoned();
      checked([&] { done = nb::cast<bool>((*is_done)()); });
    }
  }

  Held channel_;
  const detail::Worker* worker_;
  Held maximum_;
};

/// MPI runs from the first use until the process exits.
Communicator mpi_world() {
  static int no_count = 0;
  static char** no_arguments = nullptr;
  static std::unique_ptr<MpiSession> session;
  if (!session) {
    session = std::make_unique<MpiSession>(no_count, no_arguments);
    static const pid_t owner = ::getpid();
    // A rank that fails may be alone. MPI_Finalize would make it wait for the others for ever.
    ::on_exit(
        [](int status, void* /*unused*/) {
          const bool in_order = status == 0 || status == Run::requeue_status;
          if (!in_order || ::getpid() != owner) [[maybe_unused]]
            auto* left = session.release();
        },
        nullptr);
  }
  return MPI_COMM_WORLD;
}

}  // namespace

void bind_communicators(nb::module_& module) {
  nb::class_<Communicator>(module, "Communicator")
      .def_static("solo", &Communicator::solo)
      .def_static("mpi_world", &mpi_world, WithoutGil())
      .def_static("from_fortran", &detail::communicator_of_fortran)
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
