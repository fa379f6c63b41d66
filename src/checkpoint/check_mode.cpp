#include "checkpoint/check_mode.hpp"

#include "base/hash.hpp"
#include "base/host.hpp"
#include "relight/error.hpp"
#include "store/directory.hpp"

namespace relight::detail {

std::optional<CheckRequest> CheckRequest::from_environment() {
  std::string text = environment_variable(check_variable);
  if (text.empty()) text = environment_variable(forwarded_check_variable);
  if (text.empty()) return std::nullopt;
  const std::size_t colon = text.find(":/");
  const auto steps = parse_integer(text.substr(0, colon));
  if (!steps || colon == std::string::npos)
    throw UsageError(cat(check_variable, " is for `relight check` to set, and is ", quote(text)));
  return CheckRequest{*steps, text.substr(colon + 1)};
}

std::filesystem::path path_to_save(const std::filesystem::path& path) {
  const std::optional<CheckRequest> check = CheckRequest::from_environment();
  if (!check || !path.has_filename()) return path;
  const std::filesystem::path whole = std::filesystem::absolute(path).lexically_normal();
  return check->directory / cat("file-", to_token(mix(0, whole.native())), ".h5");
}

std::filesystem::path path_to_load(const std::filesystem::path& path) {
  const std::filesystem::path saved = path_to_save(path);
  return saved != path && is_present(saved) ? saved : path;
}

}  // namespace relight::detail
