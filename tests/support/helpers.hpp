#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "relight/relight.hpp"

namespace relight::testing {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using Bytes = std::vector<std::uint8_t>;
using Names = std::vector<std::string>;

std::filesystem::path make_scratch_directory();

/// A directory of its own for a test in one process.
class SoloTest : public ::testing::Test {
 protected:
  ~SoloTest() override { std::filesystem::remove_all(directory); }

  Communicator solo = Communicator::solo();
  std::filesystem::path directory = make_scratch_directory();
  std::filesystem::path path = directory / "state.h5";
};

Bytes random_bytes(std::size_t count, std::uint64_t seed);
std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, const std::string& bytes);
void flip_bit(const std::filesystem::path& path, std::uint64_t offset, int bit = 0);
/// Flips a bit in the middle of a stored tensor.
void damage_tensor(const std::filesystem::path& path, const std::string& name);
/// Sorted.
Names files_in(const std::filesystem::path& directory);

/// The message of what `action` throws, which must be an `Expected`.
template <class Expected>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Expected& error) {
    return error.what();
  } catch (const std::exception& error) {
    ADD_FAILURE() << "another type was thrown: " << error.what();
  }
  return {};
}

/// Collects the warnings that Relight logs while it lives.
struct Warnings {
  Warnings();
  ~Warnings();
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;

  Names lines;
  Names other_lines;
};

/// Sets an environment variable while it lives.
struct Variable {
  Variable(const char* variable, const std::string& value) : name(variable) {
    ::setenv(name, value.c_str(), 1);
  }
  ~Variable() { ::unsetenv(name); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;

  const char* name;
};

/// A Stateful made of a function.
struct Declares final : Stateful {
  explicit Declares(std::function<void(const Entry&)> declare_entries)
      : function(std::move(declare_entries)) {}
  void declare(const Entry& entry) override { function(entry); }

  std::function<void(const Entry&)> function;
};

}  // namespace relight::testing

namespace relight {
void PrintTo(const Value& value, std::ostream* out);  // NOLINT(readability-identifier-naming)
}
