#pragma once

#include "relight/run.hpp"
#include "relight/streams.hpp"

// From the keyword arguments of a Python call. None leaves the default, and times are in seconds.
// A mistake is a UsageError that names the argument.
namespace relight::python {

SaveOptions save_options(const Value& given);
LoadOptions load_options(const Value& given);
Background background_options(const Value& given);
RunOptions run_options(const Value& given);
ResumeOptions resume_options(const Value& given);
Signals signal_options(const Value& given);
SamplerOptions sampler_options(const Value& given);
StreamOptions stream_options(const Value& given);
Config config_options(const Value& given);

/// Paths travel as bytes, both ways.
std::string path_from(const Value& bytes);
Value path_to_value(const std::filesystem::path& path);

}  // namespace relight::python
