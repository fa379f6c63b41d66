#include "store/store.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "relight/error.hpp"
#include "store/directory.hpp"

namespace relight::detail {
namespace {

struct Mounts {
  static Mounts& instance() {
    // Never destroyed: a Run may be closed while the program exits.
    static auto* const mounts = new Mounts;
    return *mounts;
  }

  std::shared_ptr<Store> of_system = make_posix_store();
  /// So that a process with none takes no mutex, which a fork could leave locked.
  std::atomic<bool> has_others = false;
  std::mutex mutex;
  std::map<std::filesystem::path, std::shared_ptr<Store>, std::greater<>> others;
};

std::int64_t number_hint(const std::map<std::string, std::string>& hints, const std::string& name,
                         std::int64_t least, std::int64_t most) {
  const auto found = hints.find(name);
  if (found == hints.end()) return 0;
  const std::string& text = found->second;
  const std::optional<std::int64_t> number = parse_integer(text);
  if (!number || *number < least || *number > most) {
    throw UsageError(cat("the hint ", name, " must be a whole number from ", least, " to ", most,
                         ", not ", quote(text)));
  }
  return *number;
}

}  // namespace

std::optional<Striping> Striping::from_hints(const std::map<std::string, std::string>& hints) {
  // A factor of -1 means all targets.
  const std::int64_t count = number_hint(hints, "striping_factor", -1, 2000);
  const std::int64_t unit = number_hint(hints, "striping_unit", 0, 0xffff0000);
  if (count == 0 && unit == 0) return std::nullopt;
  return Striping{static_cast<std::uint16_t>(count), static_cast<std::uint32_t>(unit)};
}

void Store::commit(const std::filesystem::path& temporary, const std::filesystem::path& path) {
  if (!rename(temporary, path)) throw_io(cat("rename ", quote(temporary), " to"), path, ENOENT);
  sync_directory(directory_of(path));
}

std::shared_ptr<Store> store_of(const std::filesystem::path& path) {
  Mounts& mounts = Mounts::instance();
  if (!mounts.has_others) return mounts.of_system;
  const std::scoped_lock lock(mounts.mutex);
  for (const auto& [root, store] : mounts.others) {
    if (std::ranges::mismatch(root, path).in1 == root.end()) return store;
  }
  return mounts.of_system;
}

Mount::Mount(std::filesystem::path root, std::shared_ptr<Store> store) : root_(std::move(root)) {
  Mounts& mounts = Mounts::instance();
  const std::scoped_lock lock(mounts.mutex);
  mounts.others[root_] = std::move(store);
  mounts.has_others = true;
}

Mount::~Mount() {
  Mounts& mounts = Mounts::instance();
  const std::scoped_lock lock(mounts.mutex);
  mounts.others.erase(root_);
  mounts.has_others = !mounts.others.empty();
}

}  // namespace relight::detail
