#include "state/device.hpp"

#include <cstring>

#include "base/log.hpp"
#include "base/worker.hpp"
#include "state/declared.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

/// Calls `visit(view, bytes before it)` for the boxes that make up the positions.
template <class Visit>
void for_each_box(const TensorView& tensor, Range positions, Visit visit) {
  char* const data = static_cast<char*>(tensor.data);
  const Strided layout = Strided::in_memory(tensor);
  if (layout.contiguous()) {
    visit({data + positions.begin,
           DType::uint8,
           {static_cast<std::int64_t>(positions.size())},
           {1},
           tensor.owner},
          0);
    return;
  }
  const std::uint64_t width = element_bytes(tensor.dtype);
  for_each_block(positions, Device::largest_copy_bytes, [&](Range block) {
    for (const Box& box : boxes_of_range(tensor.shape, block.begin / width, block.size() / width)) {
      visit({data + layout.offset_at(block.begin), tensor.dtype, box.extent, tensor.strides,
             tensor.owner},
            block.begin - positions.begin);
      block.begin += byte_count(tensor.dtype, box.extent);
    }
  });
}

}  // namespace

void Mark::wait() const {
  poll_sleeping([&] { return is_reached(); });
}

void Device::download(const TensorView& tensor, Range positions, char* host) {
  for_each_box(tensor, positions,
               [&](const TensorView& box, std::uint64_t at) { download_box(box, host + at); });
}

void Device::upload(const TensorView& tensor, Range positions, char* host) {
  for_each_box(tensor, positions,
               [&](const TensorView& box, std::uint64_t at) { upload_box(box, host + at); });
}

void Device::pack(std::span<const Packing> packings, const TensorView& area) {
  PlacedBoxes boxes;
  for (const Packing& packing : packings) {
    for_each_box(*packing.tensor, packing.positions, [&](const TensorView& box, std::uint64_t at) {
      boxes.emplace_back(box, packing.offset + at);
    });
  }
  pack_boxes(boxes, area);
}

std::shared_ptr<char> Device::borrow_buffer() {
  const std::scoped_lock lock(mutex_);
  if (spare_buffers_.empty()) spare_buffers_.push_back(allocate_pinned(buffer_bytes));
  const std::shared_ptr<char> buffer = std::move(spare_buffers_.back());
  spare_buffers_.pop_back();
  return {buffer.get(), [this, buffer](char* /*bytes*/) {
            const std::scoped_lock again(mutex_);
            spare_buffers_.push_back(buffer);
          }};
}

void add_device(Devices& devices, const std::shared_ptr<Device>& device) {
  if (device && std::ranges::count(devices, device) == 0) devices.push_back(device);
}

DeviceCopier::~DeviceCopier() {
  if (filling_.used == 0 && under_way_.used == 0) return;
  try {
    device_->mark()->wait();
  } catch (const std::exception& error) {
    log_warning(error.what());
  }
}

void DeviceCopier::switch_halves() {
  if (filling_.used > 0) filling_.mark = device_->mark();
  std::swap(filling_, under_way_);
  if (filling_.used > 0) filling_.mark->wait();
  for (const Delivery& delivery : filling_.deliveries)
    std::memcpy(delivery.to, delivery.from, delivery.size);
  filling_.deliveries.clear();
  filling_.used = 0;
}

void DeviceCopier::finish() {
  switch_halves();
  switch_halves();
}

char* DeviceCopier::take_room(const std::shared_ptr<Device>& device, std::size_t bytes) {
  if (device != device_) {
    finish();
    filling_ = {};
    under_way_ = {};
    device_ = device;
  }
  if (filling_.used + bytes > Device::buffer_bytes) switch_halves();
  if (!filling_.pinned) filling_.pinned = device_->borrow_buffer();
  // Aligned for any element.
  return filling_.pinned.get() +
         std::exchange(filling_.used, filling_.used + bytes + (-bytes % 16));
}

void DeviceCopier::copy_out(const TensorView& tensor, Range positions, char* packed) {
  for_each_block(positions, Device::buffer_bytes, [&](Range block) {
    char* pinned = take_room(tensor.device, block.size());
    device_->download(tensor, block, pinned);
    filling_.deliveries.push_back({packed + (block.begin - positions.begin), pinned, block.size()});
  });
}

void DeviceCopier::copy_in(const TensorView& tensor, Range positions, const char* packed) {
  for_each_block(positions, Device::buffer_bytes, [&](Range block) {
    char* pinned = take_room(tensor.device, block.size());
    std::memcpy(pinned, packed + (block.begin - positions.begin), block.size());
    device_->upload(tensor, block, pinned);
  });
}

}  // namespace relight::detail
