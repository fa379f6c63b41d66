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

/// The current device if it has a context, or else the first that has one. Creates none.
std::optional<c10::Device> device_in_use();

/// Those of the tensors declared so far, in order of appearance, or else the one in use.
std::vector<c10::Device> own_devices(const Entry& entry);

}  // namespace relight::detail
