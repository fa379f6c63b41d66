#include "python/reports.hpp"

#include "python/options.hpp"

namespace relight::python {
namespace {

Value::Map fields_of_file(const auto& report) {
  return {{"path", path_to_value(report.path)},
          {"io", name_of(report.io)},
          {"step", report.step},
          {"seconds", report.seconds},
          {"phase_seconds", Value::of(report.phase_seconds)}};
}

}  // namespace

Value as_value(const SaveReport& report) {
  Value::Map fields = fields_of_file(report);
  fields.insert({{"file_bytes", report.file_bytes},
                 {"stall_seconds", report.stall_seconds},
                 {"finite", report.finite},
                 {"differing", Value::of(report.differing)}});
  return fields;
}

Value as_value(const LoadReport& report) {
  Value::Map fields = fields_of_file(report);
  fields.insert({{"saved_world_size", report.saved_world_size},
                 {"restored", Value::of(report.restored)},
                 {"remapped", Value::of(report.remapped)},
                 {"missing", Value::of(report.missing)},
                 {"unused", Value::of(report.unused)},
                 {"excluded", Value::of(report.excluded)},
                 {"converted", Value::of(report.converted)},
                 {"generators", Value::of(report.generators)},
                 {"inexact_because", Value::of(report.inexact_because)},
                 {"overwritten_settings", Value::of(report.overwritten_settings)}});
  return fields;
}

Value as_value(const ResumeReport& report) {
  return Value::Map{{"resumed", report.resumed},
                    {"step", report.step},
                    {"load", as_value(report.load)},
                    {"skipped", Value::of(report.skipped)},
                    {"changed_config", Value::of(report.changed_config)},
                    {"local", report.local}};
}

Value as_value(const RankedCheckpoint& best) {
  return Value::Map{
      {"step", best.step}, {"metric", best.metric}, {"path", path_to_value(best.path)}};
}

Value as_value(const Saved& saved) {
  return Value::Map{{"file", as_value(saved.file)},
                    {"permanent", saved.permanent},
                    {"best", as_value(saved.best)}};
}

}  // namespace relight::python
