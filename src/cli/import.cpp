#include <unistd.h>

#include <sys/time.h>
#include <csignal>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/findings.hpp"
#include "convert/source.hpp"
#include "state/box.hpp"
#include "state/json.hpp"
#include "state/names.hpp"
#include "store/directory.hpp"

namespace relight::cli {
namespace {

using namespace detail;

/// HDF5 trusts the file that it reads, and a malformed one can crash it or make it loop. While this
/// lives, the command then ends with an error, and leaves no temporary file.
class CrashGuard {
 public:
  CrashGuard(const std::string& source, const std::filesystem::path& temporary, bool as_json) {
    const std::string message = cat(quote(source), " is malformed: HDF5 fails on it");
    last_words = {
        "relight: " + printable(message) + "\n",
        as_json ? to_plain_json(Value::Map{{"error", message}, {"kind", "damaged"}}) + "\n" : "",
        temporary};
    const stack_t stack{.ss_sp = stack_.data(), .ss_flags = 0, .ss_size = stack_.size()};
    ::sigaltstack(&stack, nullptr);
    struct sigaction action{};
    action.sa_handler = end_command;
    action.sa_flags = SA_ONSTACK | SA_RESTART;
    for (const int signal : signals) ::sigaction(signal, &action, nullptr);
    // Of the processor's time, so a slow disk does not count. It allows for the largest layout.
    const timeval patience{.tv_sec = 120, .tv_usec = 0};
    const itimerval checks{patience, patience};
    ::setitimer(ITIMER_VIRTUAL, &checks, nullptr);
  }

  ~CrashGuard() {
    const itimerval never{};
    ::setitimer(ITIMER_VIRTUAL, &never, nullptr);
    for (const int signal : signals) std::signal(signal, SIG_DFL);
    const stack_t none{.ss_sp = nullptr, .ss_flags = SS_DISABLE, .ss_size = 0};
    ::sigaltstack(&none, nullptr);
  }

  CrashGuard(const CrashGuard&) = delete;
  CrashGuard& operator=(const CrashGuard&) = delete;

 private:
  static constexpr std::array signals = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGVTALRM};

  struct LastWords {
    std::string on_stderr;
    std::string on_stdout;
    std::string temporary;
  };

  static void end_command(int signal) {
    if (signal == SIGVTALRM && convert::hdf5_has_progressed.exchange(false)) return;
    ::unlink(last_words.temporary.c_str());
    [[maybe_unused]] const auto said =
        ::write(STDERR_FILENO, last_words.on_stderr.data(), last_words.on_stderr.size()) +
        ::write(STDOUT_FILENO, last_words.on_stdout.data(), last_words.on_stdout.size());
    ::_exit(static_cast<int>(Status::failed));
  }

  static inline LastWords last_words;
  std::vector<char> stack_ = std::vector<char>(1 << 17);
};

void show_progress(convert::Source& source, Progress& progress) {
  for (convert::SourceTensor& tensor : source.tensors) {
    tensor.read = [read = std::move(tensor.read), &progress](const convert::TakeBytes& take) {
      read([&](std::string_view bytes) {
        take(bytes);
        progress.add(bytes.size());
      });
    };
  }
}

}  // namespace

Result import_weights(const std::string& from, const std::string& out,
                      const ImportOptions& options) {
  convert::require_free(out, options.overwrite);
  if (is_reserved(escape(options.tracked)))
    throw UsageError(cat("the name ", quote(options.tracked), " is reserved"));
  const TemporaryName temporary(out);
  std::optional<CrashGuard> guard(std::in_place, from, temporary.path(), options.as_json);
  const bool is_hdf5 = convert::is_hdf5(from);
  if (!is_hdf5) guard.reset();
  convert::Source source = is_hdf5 ? convert::read_hdf5(from, options.tracked)
                                   : convert::read_safetensors(from, options.tracked);
  if (source.tensors.empty() && source.rest.values.empty())
    throw UsageError(cat(quote(from), " has no tensors"));

  for (const std::filesystem::path& file : source.files) {
    if (detail::is_same_file(file, out)) throw UsageError(cat(quote(out), " is the source itself"));
  }

  std::uint64_t bytes = 0;
  for (const convert::SourceTensor& tensor : source.tensors)
    bytes += byte_count(tensor.dtype, tensor.shape);
  Progress progress("reading " + from, bytes);
  show_progress(source, progress);
  try {
    convert::write_checkpoint(source, temporary.path());
    // An edit may have made the metadata contradict itself.
    const detail::FileReader result(temporary.path());
  } catch (const Error&) {
    rethrow_with(cat("cannot import ", quote(from)));
  }
  temporary.replace_target();
  return written(out, source.tensors.size(), source.notes);
}

}  // namespace relight::cli
