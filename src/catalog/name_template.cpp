#include "catalog/name_template.hpp"

#include <iomanip>

#include "base/text.hpp"
#include "relight/run.hpp"

namespace relight::detail {
namespace {

constexpr std::string_view extension = ".h5";
constexpr std::string_view step_marker = "-step-";

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool consume_digits(std::string_view& text, int least) {
  const std::size_t count = std::min(text.find_first_not_of("0123456789"), text.size());
  text.remove_prefix(count);
  return std::cmp_greater_equal(count, least);
}

}  // namespace

NameTemplate::NameTemplate(std::string_view text) {
  const auto refuse = [whole = text](std::string_view reason) {
    throw UsageError(cat("the file name ", quote(whole), ' ', reason));
  };
  if (!text.ends_with(extension)) refuse("must end in .h5");
  if (text.starts_with('.') || text.find('/') != std::string_view::npos ||
      printable(text) != text || text.size() > 150) {
    refuse("must be a short, printable name that has no slash and does not start with a dot");
  }
  text.remove_suffix(extension.size());
  for (auto brace = text.find_first_of("{}"); brace != std::string_view::npos;
       brace = text.find_first_of("{}")) {
    Field field{std::string(text.substr(0, brace))};
    text.remove_prefix(brace);
    field.is_step = consume(text, "{step");
    const std::size_t close = text.find('}');
    if (!field.is_step && !text.starts_with("{epoch")) refuse("may have only {step} and {epoch}");
    std::string_view width = text.substr(0, close);
    if (!field.is_step) consume(width, "{epoch");
    const auto digits = width.empty() ? 1 : parse_integer(width.substr(1)).value_or(0);
    if (close == std::string_view::npos || (!width.empty() && width[0] != ':') || digits < 1 ||
        digits > 19) {
      refuse("has a malformed field; write {step} or {step:8}");
    }
    field.width = static_cast<int>(digits);
    text.remove_prefix(close + 1);
    if (text.find_first_of("{0123456789") == 0) refuse("needs a separator after each number");
    fields_.push_back(std::move(field));
  }
  if (fields_.empty()) refuse("needs {step} or {epoch}");
  after_ = text;
}

NameTemplate NameTemplate::standard() { return NameTemplate(RunOptions().file_name); }

std::string NameTemplate::stem(std::int64_t step, std::int64_t epoch) const {
  std::string text;
  for (const Field& field : fields_) {
    text +=
        cat(field.before, std::setfill('0'), std::setw(field.width), field.is_step ? step : epoch);
  }
  return text + after_;
}

std::string NameTemplate::name(std::int64_t step, std::int64_t epoch) const {
  return cat(stem(step, epoch), extension);
}

std::string NameTemplate::longer_name(std::int64_t step, std::int64_t epoch) const {
  return cat(stem(step, epoch), step_marker, step, extension);
}

bool NameTemplate::matches(std::string_view name) const {
  for (const Field& field : fields_) {
    if (!consume(name, field.before) || !consume_digits(name, field.width)) return false;
  }
  if (!consume(name, after_)) return false;
  if (consume(name, step_marker) && !consume_digits(name, 1)) return false;
  return name == extension;
}

}  // namespace relight::detail
