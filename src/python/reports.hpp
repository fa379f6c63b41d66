#pragma once

#include "relight/run.hpp"

// As maps with the fields of `relight._reports`.
namespace relight::python {

Value as_value(const SaveReport& report);
Value as_value(const LoadReport& report);
Value as_value(const ResumeReport& report);
Value as_value(const RankedCheckpoint& best);
Value as_value(const Saved& saved);

template <class Report>
Value as_value(const std::optional<Report>& report) {
  return report ? as_value(*report) : Value();
}

}  // namespace relight::python
