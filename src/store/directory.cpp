#include "store/directory.hpp"

#include <algorithm>
#include <utility>

#include "base/failure.hpp"
#include "base/hash.hpp"
#include "store/file.hpp"

namespace relight::detail {
namespace {

constexpr std::string_view temporary_prefix = ".relight-";
constexpr std::string_view temporary_suffix = ".tmp";
constexpr std::size_t token_digits = 16;

}  // namespace

std::filesystem::path directory_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

std::filesystem::path behind_links(std::filesystem::path path) {
  constexpr int most_links = 40;
  for (int links = 0; links < most_links; ++links) {
    const std::optional<std::filesystem::path> target = store_of(path)->read_link(path);
    if (!target) return path;
    path = path.parent_path() / *target;
  }
  throw_io("follow", path, ELOOP);
}

FileStatus status_of(const std::filesystem::path& path) {
  try {
    return store_of(path)->status(path, /*follow=*/true);
  } catch (const IoError&) {
    return {};
  }
}

bool names_directory(const std::filesystem::path& path) {
  return status_of(path).type == FileStatus::Type::directory;
}

bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  const FileStatus first = status_of(a);
  const FileStatus second = status_of(b);
  return first.type != FileStatus::Type::absent && first.type == second.type &&
         first.device == second.device && first.inode == second.inode;
}

std::size_t count_names(const std::filesystem::path& directory, std::string_view ending) {
  std::size_t count = 0;
  store_of(directory)->for_each_name(
      directory, [&](std::string_view name) { count += name.ends_with(ending) ? 1U : 0U; });
  return count;
}

std::vector<std::filesystem::path> list_directory(const std::filesystem::path& directory) {
  std::vector<std::filesystem::path> paths;
  store_of(directory)->for_each_name(
      directory, [&](std::string_view name) { paths.push_back(directory / name); });
  std::ranges::sort(paths, {},
                    [](const std::filesystem::path& path) -> auto& { return path.native(); });
  return paths;
}

bool is_present(const std::filesystem::path& path) {
  return store_of(path)->status(path, /*follow=*/false).type != FileStatus::Type::absent;
}

std::optional<std::string> read_if_present(const std::filesystem::path& path) {
  const std::optional<File> file = File::open_if_present(path, O_RDONLY);
  return file ? std::optional(file->read_all()) : std::nullopt;
}

void make_directories(const std::filesystem::path& directory) {
  if (names_directory(directory)) return;
  const std::filesystem::path parent = directory_of(directory);
  if (parent != directory) make_directories(parent);
  if (store_of(directory)->make_directory(directory)) {
    sync_directory(parent);
  } else if (!names_directory(directory)) {
    const std::filesystem::path target = behind_links(directory);
    if (target == directory) throw_io("create the directory", directory, EEXIST);
    throw IoError(
        cat(quote(directory), " is a link to ", quote(target), ", which is no directory"));
  }
}

void sync_directory(const std::filesystem::path& directory) {
  store_of(directory)->sync_directory(directory);
}

void rename_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (!store_of(to)->rename(from, to)) throw_io(cat("rename ", quote(from), " to"), to, ENOENT);
}

bool remove_file(const std::filesystem::path& path) { return store_of(path)->remove(path); }

void replace_file(const std::filesystem::path& path, std::string_view bytes,
                  const std::function<void()>& before_commit) {
  const TemporaryName temporary(path);
  File file(temporary.path(), O_WRONLY | O_CREAT | O_EXCL);
  file.write_at(0, bytes);
  file.sync();
  file.close();
  if (before_commit) before_commit();
  temporary.replace_target();
}

TemporaryName::TemporaryName(std::filesystem::path target)
    : target_(std::move(target)), path_(agreed(directory_of(target_), unique_token(), "")) {}

std::filesystem::path TemporaryName::agreed(const std::filesystem::path& directory,
                                            std::string_view token, std::string_view ending) {
  return directory / cat(temporary_prefix, token, temporary_suffix, ending);
}

// Also after a rename, which leaves both names if they were links to one file.
TemporaryName::~TemporaryName() {
  try {
    remove_file(path_);
  } catch (const std::exception&) {
    return;  // the next job that locks the directory removes it
  }
}

bool TemporaryName::matches(std::string_view file_name) {
  if (!file_name.starts_with(temporary_prefix)) return false;
  file_name.remove_prefix(temporary_prefix.size());
  return file_name.find(temporary_suffix) == token_digits &&
         from_hex(file_name.substr(0, token_digits));
}

void TemporaryName::replace_target() const { store_of(target_)->commit(path_, target_); }

}  // namespace relight::detail
