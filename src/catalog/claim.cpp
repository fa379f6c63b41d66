#include "catalog/claim.hpp"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/hash.hpp"
#include "base/log.hpp"
#include "store/directory.hpp"

namespace relight::detail {
namespace {

constexpr std::string_view claim_prefix = ".writer-";
constexpr std::chrono::seconds heartbeat_interval(2);
constexpr double silence_of_the_dead_seconds = 10;
/// A server keeps a dead host's lock for a minute or more, which is longer than a job waits.
constexpr double silence_under_lock_seconds = 30;

/// What the claims start with whose process ids mean the same as ours.
std::string prefix_of_neighbors(const std::filesystem::path& directory) {
  const std::filesystem::path ids = "/proc/self/ns/pid";
  const std::string host =
      store_of(directory)->client() + store_of(ids)->read_link(ids).value_or("").native();
  return cat(claim_prefix, to_token(mix(0, host)), '-');
}

std::filesystem::path with_digit(const std::filesystem::path& stem, int digit) {
  return cat(stem.native(), '.', digit);
}

std::optional<File> open_by_stem(const std::filesystem::path& stem, int flags) {
  std::optional<File> file = File::open_if_present(with_digit(stem, 0), flags);
  return file ? std::move(file) : File::open_if_present(with_digit(stem, 1), flags);
}

std::set<std::filesystem::path> stems_of_claims(const std::filesystem::path& directory) {
  std::set<std::filesystem::path> stems;
  store_of(directory)->for_each_name(directory, [&](std::string_view name) {
    if (name.starts_with(claim_prefix) && (name.ends_with(".0") || name.ends_with(".1")))
      stems.insert(directory / name.substr(0, name.size() - 2));
  });
  return stems;
}

bool is_neighbors(const std::filesystem::path& stem) {
  return stem.filename().native().starts_with(prefix_of_neighbors(directory_of(stem)));
}

/// For a neighbor's claim. Unlike a look at the process id, this is right for a zombie, for an id
/// that is in use again, and for a copy of the directory.
bool may_be_open(const std::filesystem::path& stem) try {
  const std::string name = stem.filename();
  const std::size_t first = prefix_of_neighbors(directory_of(stem)).size();
  const std::string process = name.substr(first, name.rfind('-') - first);
  const auto is_the_claim = [&](const std::filesystem::path& descriptor) {
    const std::optional<std::filesystem::path> file = store_of(descriptor)->read_link(descriptor);
    return file && file->stem() == name && is_same_file(directory_of(*file), directory_of(stem));
  };
  return std::ranges::any_of(list_directory(cat("/proc/", process, "/fd")), is_the_claim);
} catch (const IoError&) {
  return true;  // another user's process
}

}  // namespace

Claim::Claim(const std::filesystem::path& directory)
    : stem_(directory / cat(prefix_of_neighbors(directory), ::getpid(), '-', unique_token())),
      process_(::getpid()) {
  file_.emplace(with_digit(stem_, digit_), O_WRONLY | O_CREAT | O_EXCL);
  heartbeat_.emplace(heartbeat_interval, [this] { beat(); });
}

void Claim::beat() {
  try {
    if (!file_) file_ = open_by_stem(stem_, O_WRONLY);
    // A length needs no space on a full disk and no common clock, and goes to the server at once.
    if (file_) file_->truncate(++beats_ % 64);
  } catch (const IoError&) {
    // A descriptor may stay bad when its server is back. `renew` tells whether that was in time.
    file_.reset();
  }
}

Claim::~Claim() {
  heartbeat_.reset();
  // First, since NFS gives a file that is deleted while open another name.
  file_.reset();
  if (process_ != ::getpid()) return;
  try {
    if (!remove_file(with_digit(stem_, digit_))) remove_file(with_digit(stem_, 1 - digit_));
  } catch (const std::exception&) {
    return;  // the next job evicts it
  }
}

bool Claim::renew() {
  const auto rename_to_other = [&] {
    const bool was_there =
        store_of(stem_)->rename(with_digit(stem_, digit_), with_digit(stem_, 1 - digit_));
    digit_ = 1 - digit_;
    return was_there;
  };
  if (rename_to_other()) return true;
  // A rename whose answer was lost on the network may have taken effect.
  return rename_to_other();
}

bool Claim::is_contested() const {
  return std::ranges::any_of(stems_of_claims(directory_of(stem_)),
                             [&](const std::filesystem::path& stem) { return stem != stem_; });
}

void OtherClaims::evict_the_dead(bool is_locked) {
  // A listing may miss a name that changes meanwhile, so the known ones are looked up as well.
  std::set<std::filesystem::path> stems = stems_of_claims(directory_);
  for (const auto& [stem, watched] : watched_) stems.insert(stem);

  for (const std::filesystem::path& stem : stems) {
    // An open makes an NFS client ask for the length anew, which a stat would not.
    std::optional<File> file = open_by_stem(stem, O_RDONLY);
    if (!file) {
      watched_.erase(stem);
      continue;
    }
    const Watched now{file->path(), file->size()};
    file.reset();
    Watched& watched = watched_.try_emplace(stem, now).first->second;
    if (watched.path != now.path || watched.length != now.length)
      watched = {now.path, now.length, {}, /*has_changed=*/true};

    const double seconds = watched.silence.seconds();
    const bool has_ended = is_neighbors(stem) && !may_be_open(stem);
    // This host's kernel does not keep the lock of a dead process.
    const bool is_dead = is_locked ? !is_neighbors(stem) && seconds >= silence_under_lock_seconds
                                   : has_ended || seconds >= silence_of_the_dead_seconds;
    // It fails if the job has renewed its claim since, and so only one of the two goes on.
    if (!is_dead || !remove_file(watched.path)) continue;
    if (!has_ended) {
      log_info(cat("taking over ", quote(directory_), " from a job that has been silent for ",
                   static_cast<int>(seconds), " s"));
    }
    any_was_evicted_ = true;
    watched_.erase(stem);
  }
}

bool OtherClaims::show_life() const {
  return std::ranges::any_of(watched_, [](const auto& claim) { return claim.second.has_changed; });
}

}  // namespace relight::detail
