#include "base/text.hpp"
#include "cli/commands.hpp"
#include "store/directory.hpp"

namespace relight::cli {

using namespace detail;

Result written(const std::filesystem::path& out, std::size_t tensors,
               const std::vector<std::string>& notes) {
  const std::uint64_t bytes = status_of(out).bytes;
  Result result{
      {{"path", out.native()}, {"tensors", tensors}, {"bytes", bytes}, {"notes", Value::of(notes)}},
      notes};
  result.lines.push_back(
      cat("wrote ", out.native(), ": ", tensors, " tensors, ", format_bytes(bytes)));
  return result;
}

Result export_weights(const std::string& checkpoint, const std::string& out,
                      convert::ExportOptions options) {
  std::optional<Progress> progress;
  options.on_progress = [&](std::uint64_t bytes, std::uint64_t total) {
    if (!progress) progress.emplace("writing " + out, total);
    progress->add(bytes);
  };
  const convert::Exported exported = convert::export_weights(checkpoint, out, options);
  return written(exported.path, exported.tensors, exported.notes);
}

}  // namespace relight::cli
