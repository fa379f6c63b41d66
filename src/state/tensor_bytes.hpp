#pragma once

#include <string_view>

#include "base/memory.hpp"
#include "state/device.hpp"
#include "state/strided.hpp"

namespace relight::detail {

/// A live tensor as its row-major bytes, whatever its strides and wherever it lies. The one place
/// that touches them. With a `batch`, a copy from or to a device is done only after its `finish`.
class TensorBytes {
 public:
  explicit TensorBytes(const TensorView& tensor)
      : tensor_(tensor), layout_(Strided::in_memory(tensor)) {}
  explicit TensorBytes(TensorView&&) = delete;

  [[nodiscard]] std::uint64_t size() const { return layout_.size(); }

  /// Null unless the bytes are contiguous and on the host.
  [[nodiscard]] char* in_place(Range positions) const {
    return layout_.contiguous() && !tensor_.device ? data() + positions.begin : nullptr;
  }

  void copy_out(Range positions, char* packed, DeviceCopier* batch = nullptr) const;
  void copy_in(Range positions, const char* packed, DeviceCopier* batch = nullptr) const;
  /// All of them, for a copy that will not be read soon. From a device it is only queued, and
  /// `packed` must be pinned.
  void stream_out(char* packed) const;

  /// The bytes where they lie, if that can be read, else a copy in `staging`.
  std::string_view read(Range positions, Buffer& staging) const {
    if (const char* own = in_place(positions)) return {own, positions.size()};
    char* copy = staging.reserve(positions.size());
    copy_out(positions, copy);
    return {copy, positions.size()};
  }

  /// Lets `produce` write the bytes, straight into place if it can.
  template <class Produce>
  void fill(Range positions, Buffer& staging, Produce produce,
            DeviceCopier* batch = nullptr) const {
    char* own = in_place(positions);
    char* bytes = own != nullptr ? own : staging.reserve(positions.size());
    produce(bytes);
    if (own == nullptr) copy_in(positions, bytes, batch);
  }

 private:
  [[nodiscard]] char* data() const { return static_cast<char*>(tensor_.data); }

  const TensorView& tensor_;
  Strided layout_;
};

/// Calls `visit` with consecutive parts of `range`, of at most `most` each.
template <class Visit>
void for_each_block(Range range, std::uint64_t most, Visit visit) {
  for (std::uint64_t at = range.begin; at < range.end; at += most) {
    visit(Range{at, std::min(at + most, range.end)});
  }
}

/// Contiguous zeros, which the view owns.
TensorView allocate_tensor(DType dtype, const Shape& shape);
/// A contiguous tensor that lies `offset` bytes into a contiguous `area`, and shares its owner.
TensorView part_of(const TensorView& area, std::uint64_t offset, DType dtype, const Shape& shape);
/// Both have the same type and shape, and are not empty.
void copy_tensor(const TensorView& from, const TensorView& to);
std::uint32_t crc_of(const TensorView& tensor);

}  // namespace relight::detail
