#include "comm/host_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace relight::detail {
namespace {

struct Descriptor {
  explicit Descriptor(int opened) : number(opened) {}
  ~Descriptor() {
    if (number >= 0) ::close(number);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number;
};

std::shared_ptr<char> map_memory(const Descriptor& file, std::size_t bytes, int protection) {
  void* pages = ::mmap(nullptr, bytes, protection, MAP_SHARED | MAP_POPULATE, file.number, 0);
  if (pages == MAP_FAILED) return nullptr;
  return {static_cast<char*>(pages), [bytes](char* start) { ::munmap(start, bytes); }};
}

/// The process, its descriptor, and the file's device and inode.
using Address = std::array<std::uint64_t, 4>;

std::shared_ptr<char> map_peer(const Address& address, std::size_t bytes) {
  const std::string path = cat("/proc/", address[0], "/fd/", address[1]);
  const auto is_the_file = [&](const struct stat& status) {
    return status.st_dev == address[2] && status.st_ino == address[3];
  };
  // In another container, the same number is another process.
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || !is_the_file(status)) return nullptr;
  return map_memory(Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC)), bytes, PROT_READ);
}

}  // namespace

std::unique_ptr<HostMemory> HostMemory::share(Group& group, std::size_t bytes) {
  const auto self = static_cast<std::size_t>(group.rank());
  std::vector<Address> addresses(static_cast<std::size_t>(group.size()));
  // It has no name, so a killed job leaves nothing behind.
  const Descriptor own(::memfd_create("relight", MFD_CLOEXEC));
  struct stat status{};
  const bool created = ::fallocate(own.number, 0, 0, static_cast<off_t>(bytes)) == 0 &&
                       ::fstat(own.number, &status) == 0;
  if (group.any(!created)) return nullptr;
  addresses[self] = {static_cast<std::uint64_t>(::getpid()), static_cast<std::uint64_t>(own.number),
                     status.st_dev, status.st_ino};
  group.all_reduce({addresses.front().data(), addresses.size() * Address().size()},
                   Group::Reduction::sum);

  auto memory = std::make_unique<HostMemory>();
  for (std::size_t rank = 0; rank < addresses.size(); ++rank) {
    memory->mappings_.push_back(rank == self ? map_memory(own, bytes, PROT_READ | PROT_WRITE)
                                             : map_peer(addresses[rank], bytes));
  }
  if (group.any(std::ranges::count(memory->mappings_, nullptr) > 0)) return nullptr;
  return memory;
}

}  // namespace relight::detail
