#include "base/file_system.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "base/directory.hpp"
#include "base/failure.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace relight::detail {
namespace {

/// Lustre's `lov_user_md_v1`. Its header is missing wherever no Lustre client is installed.
struct LustreLayout {
  std::uint32_t magic = 0x0bd10bd0;
  std::uint32_t pattern = 0;
  std::array<std::uint64_t, 2> object_id{};
  std::uint32_t stripe_bytes = 0;
  std::uint16_t stripe_count = 0;
  std::uint16_t first_target = 0xffff;  // Lustre chooses
};
static_assert(sizeof(LustreLayout) == 32);
constexpr unsigned long lustre_set_stripe = _IOW('f', 154, long);
constexpr int lustre_delay_create = O_NOCTTY | O_ASYNC;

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

FileSystem file_system_of(const std::filesystem::path& path) {
  struct statfs status{};
  if (::statfs(path.c_str(), &status) != 0) return FileSystem::unknown;
  switch (static_cast<std::uint32_t>(status.f_type)) {
    case 0xef53:      // ext2, ext3, ext4
    case 0x58465342:  // XFS
    case 0x9123683e:  // Btrfs
    case 0x2fc12fc1:  // ZFS
    case 0xf2f52010:  // F2FS
    case 0x01021994:  // tmpfs
    case 0x794c7630:  // overlayfs
      return FileSystem::local;
    case 0x0bd00bd0:
      return FileSystem::lustre;
    case 0x47504653:  // GPFS
    case 0x19830326:  // BeeGFS
    case 0x00c36400:  // CephFS
      return FileSystem::coherent;
    case 0x6969:
      return FileSystem::nfs;
    default:
      return FileSystem::unknown;
  }
}

std::string host_name() {
  std::array<char, 256> name{};
  if (::gethostname(name.data(), name.size() - 1) != 0) return "unknown";
  return name.data();
}

std::string host_identity() {
  std::string boot_id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
  return host_name() + " " + boot_id;
}

std::optional<Striping> Striping::from_hints(const std::map<std::string, std::string>& hints) {
  // A factor of -1 means all targets.
  const std::int64_t count = number_hint(hints, "striping_factor", -1, 2000);
  const std::int64_t unit = number_hint(hints, "striping_unit", 0, 0xffff0000);
  if (count == 0 && unit == 0) return std::nullopt;
  return Striping{static_cast<std::uint16_t>(count), static_cast<std::uint32_t>(unit)};
}

File create_file(const std::filesystem::path& path, std::optional<Striping> striping) {
  constexpr int flags = O_RDWR | O_CREAT | O_EXCL;
  if (!striping || file_system_of(directory_of(path)) != FileSystem::lustre) return {path, flags};
  {
    const File file(path, flags | lustre_delay_create);
    LustreLayout layout{.stripe_bytes = striping->unit_bytes, .stripe_count = striping->count};
    if (::ioctl(file.descriptor(), lustre_set_stripe, &layout) != 0) {
      const std::string reason = std::generic_category().message(errno);
      log_warning(cat("Lustre refused the striping hints, so its defaults apply: ", reason));
    }
  }
  // An ordinary open gives the file the default layout, if it has none by now.
  return {path, O_RDWR};
}

}  // namespace relight::detail
