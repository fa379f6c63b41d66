#include "bench/session.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <fstream>

#include "base/clock.hpp"
#include "base/hash.hpp"
#include "base/host.hpp"
#include "base/wire.hpp"
#include "comm/agreement.hpp"
#include "comm/shuffle.hpp"
#include "relight/run.hpp"
#include "state/tensor_bytes.hpp"
#include "store/directory.hpp"
#include "store/file.hpp"

namespace relight::bench {
namespace {

using namespace detail;

std::uint64_t resident_bytes(const char* key) {
  return number_in_table("/proc/self/status", key) << 10;
}

std::uint64_t calls_so_far() {
  return number_in_table("/proc/self/io", "syscr:") + number_in_table("/proc/self/io", "syscw:");
}

void note_phases(Series& series, const std::map<std::string, double>& phases) {
  for (const auto& [name, seconds] : phases) series.phase_seconds[name].push_back(seconds);
}

}  // namespace

Session::Session(Group& group, const std::filesystem::path& parent, RandomState& data,
                 std::set<std::string> tasks, Results& results)
    : group_(group),
      data_(data),
      tasks_(std::move(tasks)),
      results_(results),
      directory_(from_root(group,
                           [&] {
                             const std::filesystem::path own =
                                 parent / ("relight-bench-" + unique_token());
                             make_directories(own);
                             return own.native();
                           })),
      file_(directory_ / "state.h5") {}

Session::~Session() {
  std::error_code ignored;
  if (group_.is_root()) std::filesystem::remove_all(directory_, ignored);
}

double Session::slowest(double seconds) {
  // Positive doubles are ordered like their bits.
  auto bits = std::bit_cast<std::uint64_t>(seconds);
  group_.all_reduce({&bits, 1}, Group::Reduction::max);
  return std::bit_cast<double>(bits);
}

void Session::note_calls(Series& series, std::uint64_t own_calls) {
  std::map<std::string, std::uint64_t, std::less<>> by_host;
  for (const std::string& message :
       group_.gather(Packer().put(own_calls).put(host_identity()).bytes())) {
    Unpacker in(message);
    const auto calls = in.get<std::uint64_t>();
    series.calls_per_rank = std::max(series.calls_per_rank, calls);
    series.calls_per_host =
        std::max(series.calls_per_host, by_host[std::string(in.get_text())] += calls);
  }
}

void Session::touch_free_memory() {
  const auto on_host = static_cast<std::uint64_t>(place_on_host(group_, host_identity()).size);
  const std::uint64_t bytes =
      std::min(data_.even_share().size() * 3 / 2, available_memory_bytes() / 2 / on_host);
  group_.any(false);
  Pages pages;
  on_all(group_, [&] {
    char* memory = pages.reserve(bytes);
    for (std::uint64_t at = 0; at < bytes; at += 4096) memory[at] = 1;
  });
}

Series& Session::time(const std::string& contender, const std::string& task,
                      const std::function<void()>& work) {
  // Else memory that was freed but kept would hide what the work needs. What a job repeats does
  // find such memory.
  if (task == "first_save" || task == "cold_load") ::malloc_trim(0);
  if (task != "warm_load") touch_free_memory();
  std::ofstream("/proc/self/clear_refs") << "5";
  const std::uint64_t before = resident_bytes("VmRSS:");
  const std::uint64_t calls_before = calls_so_far();
  group_.any(false);
  const Stopwatch stopwatch;
  work();
  const double seconds = slowest(stopwatch.seconds());
  const std::uint64_t calls = calls_so_far() - calls_before;
  std::uint64_t extra = std::max(resident_bytes("VmHWM:"), before) - before;
  group_.all_reduce({&extra, 1}, Group::Reduction::max);

  Series& series = results_.of(contender, task);
  series.seconds.push_back(seconds);
  series.extra_memory_bytes = std::max(series.extra_memory_bytes, extra);
  note_calls(series, calls);
  return series;
}

void Session::time_local(const std::string& contender, const std::string& task,
                         const std::function<void()>& work) {
  time(contender, task, [&] { on_all(group_, work); });
}

void Session::remove_file() {
  on_root(group_, [&] {
    detail::remove_file(file_);
    ::syncfs(File(directory_, O_RDONLY).descriptor());
  });
  // A new name, as in a run. Another host might take a second to forget the old file.
  file_ = directory_ / cat("state-", ++names_, ".h5");
}

void Session::set_cache(const std::filesystem::path& file, bool warm) {
  on_all(group_, [&] {
    const std::optional<File> seen = File::open_if_present(file, O_RDONLY);
    if (seen && !warm) ::posix_fadvise(seen->descriptor(), 0, 0, POSIX_FADV_DONTNEED);
    if (!seen || !warm) return;
    const std::uint64_t share = (seen->size() / static_cast<std::uint64_t>(group_.size())) + 1;
    const std::uint64_t first = share * static_cast<std::uint64_t>(group_.rank());
    Buffer scratch;
    for_each_block({first, std::min(first + share, seen->size())}, 1 << 20, [&](Range block) {
      seen->read_at(block.begin, scratch.reserve(block.size()), block.size());
    });
  });
}

void Session::measure(const Setting& setting) {
  State state;
  state.track("state", data_);
  const SaveOptions options{.io = setting.io, .tuning = setting.tuning};
  // A job saves the same state again and again. Its first save also makes the plan and the layout.
  for (const char* task : {"first_save", "save"}) {
    SaveReport report;
    const auto work = [&] { report = save(world_, file_, state, options); };
    remove_file();
    if (!wants("save")) {
      if (wants("cold_load") || wants("warm_load")) work();
      break;
    }
    Series& series = time(setting.label(), task, work);
    note_phases(series, report.phase_seconds);
  }
  measure_loads(setting.label(), file_, setting);
  if (setting.io == Io::collective) return;
  if (wants("stall")) measure_stall(setting, state, false);
  if (wants("overlapped_stall")) measure_stall(setting, state, true);
}

void Session::measure_loads(const std::string& contender, const std::filesystem::path& file,
                            const Setting& setting) {
  State state;
  state.track("state", data_);
  for (const bool warm : {false, true}) {
    const char* task = warm ? "warm_load" : "cold_load";
    if (!wants(task)) continue;
    set_cache(file, warm);
    data_.clear();
    LoadReport report;
    Series& series = time(contender, task, [&] {
      report = load(world_, file, state,
                    {.io = setting.io, .world = Match::lenient, .tuning = setting.tuning});
    });
    note_phases(series, report.phase_seconds);
    on_all(group_, [&] { data_.verify(); });
  }
}

void Session::measure_stall(const Setting& setting, State& state, bool overlapped) {
  PendingSave pending;
  const auto start = [&] {
    pending = save_async(world_, file_, state, {.io = setting.io, .tuning = setting.tuning},
                         {.overlapped = overlapped});
  };
  // The first background save of a state maps its staging area.
  if (!overlapped || !wants("stall")) {
    remove_file();
    start();
    pending.fence();
    pending.wait();
  }
  remove_file();
  Series& series = time(setting.label(), overlapped ? "overlapped_stall" : "stall", start);
  if (overlapped) {
    // The forward and backward pass, during which a GPU would leave the CPU idle.
    std::this_thread::sleep_for(
        std::chrono::duration<double>(static_cast<double>(data_.buffer().size()) / 1.5e9));
    const Stopwatch fence;
    pending.fence();
    series.seconds.back() += slowest(fence.seconds());
  }
  series.moves_bytes = !overlapped;
  note_phases(series, pending.wait().value_or(SaveReport()).phase_seconds);
  data_.clear();
  load(world_, file_, state, {.io = setting.io, .tuning = setting.tuning});
  on_all(group_, [&] { data_.verify(); });
}

void Session::measure_end_step() {
  if (!wants("end_step")) return;
  constexpr int steps = 20'000;
  Run run(world_, directory_ / cat("run-", ++names_),
          {.save_every = {.steps = steps + 1, .time = std::chrono::hours(1)},
           .end_time = std::chrono::system_clock::now() + std::chrono::hours(24)});
  run.resume();
  Series& series = time("relight", "end_step", [&] {
    while (run.step() < steps) run.end_step();
  });
  series.seconds.back() /= steps;
  series.moves_bytes = false;
  run.finish();
}

void Session::measure_ceiling() {
  if (!wants("save") && !wants("cold_load") && !wants("warm_load")) return;
  const std::span<char> memory = data_.even_share();
  FlatShare share{file_, memory.size() * static_cast<std::uint64_t>(group_.rank()), memory};
  const auto create = [&] {
    remove_file();
    share.path = file_;
    on_root(group_, [&] { File(file_, O_WRONLY | O_CREAT).close(); });
  };
  create();
  const bool direct = !group_.any(!allows_direct_io(file_));
  if (direct && wants("save")) {
    time_local("raw direct", "save", [&] { share.write_direct(); });
    create();
  }
  wants("save") ? time_local("raw buffered", "save", [&] { share.write_buffered(); })
                : on_all(group_, [&] { share.write_buffered(); });
  if (wants("cold_load")) {
    set_cache(file_, false);
    if (direct) time_local("raw direct", "cold_load", [&] { share.read_direct(); });
    time_local("raw buffered", "cold_load", [&] { share.read_buffered(false); });
  }
  if (wants("warm_load")) {
    set_cache(file_, true);
    time_local("raw pread with CRC", "warm_load", [&] { share.read_buffered(true); });
  }
}

void Session::measure_copy() {
  if (!wants("stall")) return;
  Pages pages;
  const std::span<char> buffer = data_.buffer();
  const auto copy = [&] {
    data_.gpu() != nullptr
        ? data_.gpu()->copy_to_pinned()
        : stream_copy(pages.reserve(buffer.size()), buffer.data(), buffer.size());
  };
  on_all(group_, copy);
  time_local(data_.gpu() != nullptr ? "raw pinned copy" : "raw copy", "stall", copy);
}

void Session::measure_fio() {
  remove_file();
  touch_free_memory();
  on_root(group_, [&] {
    for (const char* task : {"save", "cold_load"}) {
      const auto seconds =
          time_fio(file_, results_.bytes, group_.size(), task == std::string_view("save"));
      if (!seconds) throw IoError("fio did not run; install it, or leave it out of --against");
      if (wants(task)) results_.of("fio on one host", task).seconds.push_back(*seconds);
    }
  });
}

void Session::measure_plain_hdf5() {
  if (!wants("save")) return;
  for (const bool collective : {false, true}) {
    remove_file();
    time_local(collective ? "plain HDF5 collective" : "plain HDF5 independent", "save",
               [&] { save_with_plain_hdf5(MPI_COMM_WORLD, file_, data_, collective); });
  }
}

}  // namespace relight::bench
