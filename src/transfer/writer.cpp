#include "transfer/writer.hpp"

#include <algorithm>
#include <map>

#include "base/crc.hpp"
#include "base/text.hpp"
#include "transfer/plan.hpp"

namespace relight::detail {
namespace {

constexpr std::uint64_t most_waiting_bytes = 32 << 20;
/// Less than this is worth joining with its neighbors.
constexpr std::uint64_t large_write_bytes = 256 << 10;

}  // namespace

void Writer::forward(int rank, std::uint64_t address, std::string_view bytes) {
  if (bytes.empty()) return;
  if (rank == group_.rank() && bytes.size() >= large_write_bytes) {
    write_here(address, bytes);
    return;
  }
  const std::scoped_lock lock(mutex_);
  waiting_[rank].put(address).put(bytes);
  waiting_bytes_ += bytes.size();
}

bool Writer::is_full() const {
  const std::scoped_lock lock(mutex_);
  return waiting_bytes_ >= most_waiting_bytes;
}

void Writer::flush_if_any_is_full(Outcome& outcome) {
  if (forwards() && group_.any(is_full())) flush(outcome);
}

void Writer::flush(Outcome& outcome) {
  if (!forwards()) return;
  std::vector<Parcel> outgoing;
  outcome.attempt([&] {
    // The file's checksums were taken from the sender's bytes.
    for (auto& [owner, message] : waiting_)
      outgoing.push_back({owner, message.put(crc32(message.bytes())).bytes()});
  });
  const std::vector<Parcel> incoming = group_.exchange(outgoing, received_);
  outcome.attempt([&] { write_received(incoming); });
  waiting_.clear();
  waiting_bytes_ = 0;
}

void Writer::write_received(std::span<const Parcel> messages) const {
  std::map<std::uint64_t, std::string_view> by_offset;
  for (const auto& [sender, message] : messages) {
    const std::string_view body = message.substr(0, message.size() - sizeof(std::uint32_t));
    if (Unpacker(message.substr(body.size())).get<std::uint32_t>() != crc32(body))
      throw IoError(cat("bytes from rank ", sender, " changed on their way"));
    for (Unpacker in(body); !in.done();) {
      const auto offset = in.get<std::uint64_t>();
      by_offset[offset] = in.get_text();
    }
  }

  std::uint64_t first = 0;
  std::string joined;
  for (const auto& [offset, bytes] : by_offset) {
    if (bytes.size() >= large_write_bytes) {
      write_here(offset, bytes);
      continue;
    }
    if (offset != first + joined.size() || joined.size() >= window_bytes)
      write_here(std::exchange(first, offset), std::exchange(joined, {}));
    joined += bytes;
  }
  write_here(first, joined);
}

}  // namespace relight::detail
