#pragma once

#include <string_view>

#include "base/buffer.hpp"
#include "base/memory.hpp"
#include "state/strided.hpp"

namespace relight::detail {

/// A live tensor as its row-major bytes, whatever its strides. The one place that touches them.
class TensorBytes {
 public:
  explicit TensorBytes(const TensorView& tensor)
      : data_(static_cast<char*>(tensor.data)),
        dtype_(tensor.dtype),
        layout_(Strided::in_memory(tensor)) {}

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] std::uint64_t size() const { return layout_.size(); }

  void copy_out(Range positions, char* packed) const { layout_.gather(positions, data_, packed); }
  /// All of them, for a copy that will not be read soon.
  void stream_out(char* packed) const {
    layout_.contiguous() ? stream_copy(packed, data_, size()) : copy_out({0, size()}, packed);
  }
  void copy_in(Range positions, const char* packed) const {
    layout_.contiguous() ? stream_copy(in_place(positions), packed, positions.size())
                         : layout_.scatter(positions, packed, data_);
  }

  /// The bytes where they lie if they are contiguous, else a copy in `staging`.
  std::string_view read(Range positions, Buffer& staging) const {
    char* bytes = place_for(positions, staging);
    if (!layout_.contiguous()) copy_out(positions, bytes);
    return {bytes, positions.size()};
  }

  /// Lets `produce` write the bytes, straight into place if they are contiguous.
  template <class Produce>
  void fill(Range positions, Buffer& staging, Produce produce) const {
    char* bytes = place_for(positions, staging);
    produce(bytes);
    if (!layout_.contiguous()) copy_in(positions, bytes);
  }

  /// Null unless the bytes are contiguous.
  [[nodiscard]] char* in_place(Range positions) const {
    return layout_.contiguous() ? data_ + positions.begin : nullptr;
  }

 private:
  char* place_for(Range positions, Buffer& staging) const {
    return layout_.contiguous() ? in_place(positions) : staging.reserve(positions.size());
  }

  char* data_;
  DType dtype_;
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
/// Both have the same type and shape, and are not empty.
void copy_tensor(const TensorView& from, const TensorView& to);
std::uint32_t crc_of(const TensorView& tensor);

}  // namespace relight::detail
