#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <set>

// Three PrivateUse1 devices for machines without a GPU. Their memory faults when the host touches
// it. Their streams run as late as they may, so that a missing wait shows as wrong data.
namespace relight::testing::test_device {

void install();

/// Those that were made current or given memory.
std::set<int>& used();

/// While it is set, a stream runs only for one who blocks on it, and not for one who polls.
void stall(bool stalled);
void set_capturing(bool capturing);
/// Makes every copy throw.
void set_broken(bool broken);
/// The most that was allocated at once since the last call.
std::size_t take_peak_bytes();

/// With `gone` it claims to have much, and every allocation fails.
enum class Room { much, little, gone };
void set_room(Room room);
/// Of the copies to the host that have run since the last call.
std::size_t take_downloaded_bytes();

}  // namespace relight::testing::test_device
