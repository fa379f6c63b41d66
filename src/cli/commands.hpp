#pragma once

#include <string>
#include <vector>

#include "catalog/catalog.hpp"
#include "cli/output.hpp"
#include "convert/export.hpp"

// `run` is a run's directory. `checkpoint` is `RUN`, `RUN@best`, `RUN@1200` or a file.
namespace relight::cli {

Result list_run(const std::string& run, bool plot);
Result show_checkpoint(const std::string& checkpoint);
Result show_history(const std::string& run);
Result verify(const std::string& checkpoint, bool all);
/// `only` are tracked names; with none, all are compared.
Result diff(const std::string& first, const std::string& second,
            const std::vector<std::string>& only);

struct WhyOptions {
  /// Zero for as many as saved it.
  int ranks = 0;
  bool lenient = false;
  bool skip_data = false;
  /// The job's conditions that may differ from the checkpoint's, such as `threads=4`.
  std::vector<std::string> conditions;
};
Result why(const std::string& checkpoint, const WhyOptions& options);

struct CheckOptions {
  /// The program, with its launcher and its arguments.
  std::vector<std::string> command;
  std::int64_t steps = 6;
  /// After so many steps the program is stopped and started again.
  std::vector<std::int64_t> stops;
  /// Entries, or tracked names, that may differ.
  std::vector<std::string> ignored;
  /// Where the scratch directory goes. All ranks must see it.
  std::string directory = ".";
  bool keep = false;
};
Result check(const CheckOptions& options);

Result set_pin(const std::string& checkpoint, bool pinned);
/// `what` is `save` or `stop`.
Result send_request(const std::string& run, const std::string& what);
Result rollback(const std::string& run, const std::string& to, double wait_seconds);

/// `launcher` runs a command once on each host. If it is empty, this host is the only one.
Result drain(const std::string& run, const std::vector<std::string>& launcher, double wait_seconds);
/// One host's share of that. `order` is what `drain` has encoded.
Result drain_host(const std::string& order);

struct GcOptions {
  bool dry_run = false;
  bool damaged = false;
  bool abandoned = false;
  double wait_seconds = 0;
};
Result collect_garbage(const std::string& run, const GcOptions& options);

Result export_weights(const std::string& checkpoint, const std::string& out,
                      convert::ExportOptions options);

struct ImportOptions {
  std::string tracked = "model";
  bool overwrite = false;
  bool as_json = false;
};
Result import_weights(const std::string& from, const std::string& out,
                      const ImportOptions& options);

/// What those two share.
Result written(const std::filesystem::path& out, std::size_t tensors,
               const std::vector<std::string>& notes);

/// Throws unless `run` is a directory that a Run has used or put checkpoints into.
detail::Catalog open_run(const std::string& run);

}  // namespace relight::cli
