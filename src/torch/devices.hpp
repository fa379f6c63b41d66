#pragma once

#include <c10/core/Device.h>

#include "relight/entry.hpp"
#include "state/device.hpp"

namespace relight::detail {

/// The same object for each call.
std::shared_ptr<Device> device_for(c10::Device device);

/// Throws UsageError while this thread's stream on the device is being captured into a graph.
void refuse_graph_capture(c10::Device device);

/// All that this process could use. Creates no context.
std::vector<c10::Device> visible_devices();

/// Those of the tensors declared so far, in order of appearance. With none, the current device, if
/// it has been used. Creates no context.
std::vector<c10::Device> own_devices(const Entry& entry);

}  // namespace relight::detail
