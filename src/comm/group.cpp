#include "comm/group.hpp"

#include <array>

namespace relight {
namespace detail {
namespace {

class SoloGroup final : public Group {
 public:
  SoloGroup() : Group(0, 1) {}

  void broadcast(std::string& /*bytes*/, int /*root*/) override {}
  void all_reduce(std::span<std::uint64_t> /*numbers*/, Reduction /*reduction*/) override {}
  std::vector<std::string_view> exchange(std::span<const std::string_view> outgoing,
                                         Buffer& /*storage*/) override {
    return {outgoing.front()};
  }
  void close() override {}
  [[nodiscard]] std::optional<MPI_Comm> mpi_comm() const override { return std::nullopt; }
};

}  // namespace

bool Group::any(bool flag) {
  std::uint64_t number = flag ? 1 : 0;
  all_reduce({&number, 1}, Reduction::max);
  return number != 0;
}

bool Group::all_equal(std::uint64_t number) {
  std::array bits = {number, ~number};
  all_reduce(bits, Reduction::bit_or);
  return (bits[0] & bits[1]) == 0;
}

std::vector<std::string> Group::gather(std::string_view bytes) {
  std::vector<std::string_view> outgoing(static_cast<std::size_t>(size_));
  outgoing[0] = bytes;
  Buffer storage;
  const std::vector<std::string_view> incoming = exchange(outgoing, storage);
  if (!is_root()) return {};
  return {incoming.begin(), incoming.end()};
}

}  // namespace detail

Communicator Communicator::solo() {
  Communicator comm;
  comm.open_ = [] { return std::make_unique<detail::SoloGroup>(); };
  return comm;
}

}  // namespace relight
