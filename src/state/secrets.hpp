#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "relight/value.hpp"

// People share checkpoints, and pass tokens on command lines. A secret is known by the name that it
// is given under, or by its own form; docs/runs.md lists both. When in doubt, it counts as one.
namespace relight::detail {

/// Whether a value of this flag, variable or config key is a secret: `--hf_token`, `db.password`.
bool is_secret_name(std::string_view name);

/// `text` with `...` for each credential in it: in URLs, in `name=value`, after a flag, or alone.
std::string without_secrets(const std::string& text);
/// Likewise for a command line, in which a flag's value may be the next word.
std::vector<std::string> without_secrets(std::vector<std::string> words);
/// Likewise for a config.
Value without_secrets(const Value& config);

}  // namespace relight::detail
