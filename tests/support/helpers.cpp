#include "support/helpers.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "format/file_reader.hpp"
#include "state/box.hpp"
#include "state/json.hpp"

void relight::PrintTo(const Value& value, std::ostream* out) { *out << detail::to_json(value); }

namespace relight::testing {

std::filesystem::path make_scratch_directory() {
  std::string name = std::filesystem::temp_directory_path() / "relight-test-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot create " + name);
  return std::filesystem::canonical(name);
}

Bytes random_bytes(std::size_t count, std::uint64_t seed) {
  std::mt19937_64 engine(seed);
  Bytes bytes(count);
  for (std::size_t i = 0; i < count; i += 8) {
    const std::uint64_t word = engine();
    std::memcpy(&bytes[i], &word, std::min<std::size_t>(8, count - i));
  }
  return bytes;
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void write_file(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

void flip_bit(const std::filesystem::path& path, std::uint64_t offset, int bit) {
  std::fstream file(path, std::ios::binary | std::ios::in | std::ios::out);
  const int byte = file.seekg(static_cast<std::streamoff>(offset)).get();
  file.seekp(static_cast<std::streamoff>(offset)).put(static_cast<char>(byte ^ (1 << bit)));
  EXPECT_TRUE(file.flush()) << "cannot change " << path;
}

void damage_tensor(const std::filesystem::path& path, const std::string& name) {
  const detail::FileReader file(path);
  const detail::Contents& contents = file.contents();
  const std::optional<std::size_t> number = contents.tensors.find(name);
  ASSERT_TRUE(number) << name;
  const detail::IndexRow row = contents.tensors[number.value_or(0)];
  flip_bit(path, row.offset + (detail::byte_count(row.dtype, row.shape) / 2));
}

Names files_in(const std::filesystem::path& directory) {
  Names names;
  std::error_code none_if_missing;
  for (const auto& item : std::filesystem::directory_iterator(directory, none_if_missing)) {
    names.push_back(item.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

Warnings::Warnings() {
  set_log_handler([this](LogLevel level, std::string_view line) {
    (level == LogLevel::warning ? lines : other_lines).emplace_back(line);
  });
}

Warnings::~Warnings() { set_log_handler(nullptr); }

}  // namespace relight::testing
