#include "state/digest.hpp"

#include <array>
#include <cstring>

#include "base/hash.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

/// PyTorch widens the words to 64 bits, in memory of twice this size.
constexpr std::uint64_t summed_block_bytes = Device::largest_copy_bytes / 2;

std::uint64_t sum_of_row(const char* bytes) {
  const auto keys = digest_keys();
  std::uint64_t sum = 0;
  for (std::size_t column = 0; column < digest_row_words; ++column) {
    std::int32_t word = 0;
    std::memcpy(&word, bytes + (column * sizeof word), sizeof word);
    sum += static_cast<std::uint64_t>(std::int64_t{word}) * keys[column];
  }
  return sum;
}

/// What these bytes add to a digest. `position` is the start of a row.
std::uint64_t digest_of_rows(std::uint64_t position, std::string_view bytes) {
  std::uint64_t digest = 0;
  std::uint64_t row = position / digest_row_bytes;
  for (; bytes.size() >= digest_row_bytes; bytes.remove_prefix(digest_row_bytes))
    digest += mix(row++, sum_of_row(bytes.data()));
  if (bytes.empty()) return digest;
  std::array<char, digest_row_bytes> padded{};
  std::ranges::copy(bytes, padded.begin());
  return digest + mix(row, sum_of_row(padded.data()));
}

std::uint64_t digest_on_host(const TensorView& tensor) {
  const TensorBytes bytes(tensor);
  Buffer staging;
  std::uint64_t digest = 0;
  for_each_block({0, bytes.size()}, Device::buffer_bytes, [&](Range block) {
    digest += digest_of_rows(block.begin, bytes.read(block, staging));
  });
  return digest;
}

/// Many tensors share one wait.
class DeviceDigests {
 public:
  explicit DeviceDigests(Device& device) : device_(device), pinned_(device.borrow_buffer()) {}
  ~DeviceDigests() {
    try {
      if (used_ > 0) device_.mark()->wait();
    } catch (const std::exception& error) {
      log_warning(error.what());
    }
  }
  DeviceDigests(const DeviceDigests&) = delete;
  DeviceDigests& operator=(const DeviceDigests&) = delete;

  /// `digest` is zero, and is complete when `finish` returns.
  void add(const TensorView& tensor, std::uint64_t& digest) {
    const std::uint64_t size = byte_count(tensor.dtype, tensor.shape);
    const Range last_row{size - (size % digest_row_bytes), size};
    for_each_block({0, last_row.begin}, summed_block_bytes, [&](Range block) {
      const TensorView rows = as_rows(tensor, block);
      const std::uint64_t bytes = block.size() / digest_row_bytes * sizeof(std::uint64_t);
      device_.sum_rows(rows, expect({&digest, block.begin, bytes, true}));
    });
    if (last_row.size() > 0)
      device_.download(tensor, last_row, expect({&digest, last_row.begin, last_row.size(), false}));
  }

  void finish() {
    device_.mark()->wait();
    for (const auto& [digest, position, size, is_summed, bytes] : parts_) {
      if (!is_summed) *digest += digest_of_rows(position, {bytes, size});
      Unpacker sums({bytes, is_summed ? size : 0});
      for (std::uint64_t row = position / digest_row_bytes; !sums.done(); ++row)
        *digest += mix(row, sums.get<std::uint64_t>());
    }
    parts_.clear();
    used_ = 0;
  }

 private:
  struct Part {
    std::uint64_t* digest;
    std::uint64_t position;
    std::uint64_t size;
    bool is_summed;
    char* bytes = nullptr;
  };

  char* expect(Part part) {
    if (used_ + part.size > Device::buffer_bytes) finish();
    part.bytes = pinned_.get() + std::exchange(used_, used_ + part.size + (-part.size % 16));
    return parts_.emplace_back(part).bytes;
  }

  TensorView as_rows(const TensorView& tensor, Range block) {
    const Shape shape{static_cast<std::int64_t>(block.size() / digest_row_bytes), digest_row_words};
    if (Strided::in_memory(tensor).contiguous() &&
        reinterpret_cast<std::uintptr_t>(tensor.data) % sizeof(std::int32_t) == 0)
      return part_of(tensor, block.begin, DType::int32, shape);
    if (!scratch_) scratch_ = device_.allocate(summed_block_bytes);
    device_.pack(std::array{Device::Packing{&tensor, block, 0}}, *scratch_);
    return part_of(*scratch_, 0, DType::int32, shape);
  }

  Device& device_;
  std::shared_ptr<char> pinned_;
  std::uint64_t used_ = 0;
  std::vector<Part> parts_;
  std::optional<TensorView> scratch_;
};

}  // namespace

std::span<const std::uint64_t, digest_row_words> digest_keys() {
  static constexpr auto keys = [] {
    std::array<std::uint64_t, digest_row_words> table{};
    for (std::size_t column = 0; column < table.size(); ++column)
      table[column] = scramble(column) | 1;
    return table;
  }();
  return keys;
}

std::vector<std::uint64_t> digests_of(std::span<const TensorView* const> tensors) {
  std::vector<std::uint64_t> digests(tensors.size());
  Devices devices;
  for (const TensorView* tensor : tensors) add_device(devices, tensor->device);
  Devices without_room;
  for (const std::shared_ptr<Device>& device : devices) {
    try {
      DeviceDigests batch(*device);
      for (std::size_t i = 0; i < tensors.size(); ++i) {
        if (tensors[i]->device == device) batch.add(*tensors[i], digests[i]);
      }
      batch.finish();
    } catch (const IoError& error) {
      // A full device must not cost a save. One that has failed will fail the download too.
      log_info(cat("replicas are downloaded to be compared, since ", error.what()));
      without_room.push_back(device);
    }
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i]->device || std::ranges::count(without_room, tensors[i]->device) > 0)
      digests[i] = digest_on_host(*tensors[i]);
  }
  return digests;
}

}  // namespace relight::detail
