#pragma once

// All of relight::core and relight::torch.
#include "relight/relight.hpp"
#include "relight/torch/adapters.hpp"
#include "relight/torch/data_loader.hpp"
#include "relight/torch/loss_scaler.hpp"
#include "relight/torch/plateau_scheduler.hpp"
#include "relight/torch/streams.hpp"
