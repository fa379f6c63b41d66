#pragma once

// All of relight::core. For LibTorch, include torch.hpp instead.
#include "relight/checkpoint.hpp"
#include "relight/checkpoint_file.hpp"
#include "relight/log.hpp"
#include "relight/random.hpp"
#include "relight/run.hpp"
#include "relight/sampler.hpp"
#include "relight/streams.hpp"
#include "relight/train_state.hpp"
