#pragma once

#include <set>

#include "base/memory.hpp"
#include "bench/baselines.hpp"
#include "bench/results.hpp"

namespace relight::bench {

inline const std::vector<std::string> task_names = {"save",  "cold_load",        "warm_load",
                                                    "stall", "overlapped_stall", "end_step"};

/// Takes the measurements, a round of one contender at a time. All of it is collective.
class Session {
 public:
  /// Works in a new directory below `parent`, which goes with it.
  Session(detail::Group& group, const std::filesystem::path& parent, RandomState& data,
          std::set<std::string> tasks, Results& results);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  void measure(const Setting& setting);
  void measure_loads(const std::string& contender, const std::filesystem::path& file,
                     const Setting& setting);
  void measure_end_step();
  void measure_ceiling();
  void measure_copy();
  void measure_fio();
  void measure_plain_hdf5();

 private:
  [[nodiscard]] bool wants(const char* task) const { return tasks_.contains(task); }
  void measure_stall(const Setting& setting, State& state, bool overlapped);
  /// The ranks start together, and the slowest counts.
  Series& time(const std::string& contender, const std::string& task,
               const std::function<void()>& work);
  void time_local(const std::string& contender, const std::string& task,
                  const std::function<void()>& work);

  /// A virtual machine may give its free pages back to the hypervisor, and their first use then
  /// costs several times as much. So that a time does not depend on what ran before it, the pages
  /// that the file cache will get next are used once and freed.
  void touch_free_memory();
  double slowest(double seconds);
  void note_calls(Series& series, std::uint64_t own_calls);
  /// So that a write does not pay for freeing the file before it.
  void remove_file();
  void set_cache(const std::filesystem::path& file, bool warm);

  detail::Group& group_;
  Communicator world_{MPI_COMM_WORLD};
  RandomState& data_;
  std::set<std::string> tasks_;
  Results& results_;
  std::filesystem::path directory_;
  std::filesystem::path file_;
  int names_ = 0;
};

}  // namespace relight::bench
