#pragma once

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <string>

namespace relight::detail {

inline std::string host_name() {
  std::array<char, 256> name{};
  if (::gethostname(name.data(), name.size() - 1) != 0) return "unknown";
  return name.data();
}

/// Tells machines apart even if their containers share a host name.
inline std::string host_identity() {
  std::string boot_id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
  return host_name() + " " + boot_id;
}

/// Empty if it is not set.
inline std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace relight::detail
