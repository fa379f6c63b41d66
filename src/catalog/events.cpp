#include "catalog/events.hpp"

#include <fcntl.h>

#include <sstream>

#include "base/clock.hpp"
#include "base/text.hpp"
#include "catalog/control_files.hpp"
#include "state/json.hpp"
#include "store/directory.hpp"

namespace relight::detail {

void append_event(const std::filesystem::path& directory, std::string_view event,
                  Value::Map fields) {
  fields["version"] = control_version;
  fields["event"] = event;
  fields["time"] = format_time(unix_time());
  File file(directory / in_run::events, O_RDWR | O_CREAT | O_NOFOLLOW);
  const std::uint64_t size = file.size();
  const bool after_broken_line = size > 0 && file.read_at(size - 1, 1) != "\n";
  file.write_at(size, cat(after_broken_line ? "\n" : "", to_json(std::move(fields)), '\n'));
  file.close();
}

History read_history(const std::filesystem::path& directory) {
  History history;
  std::istringstream lines(read_if_present(directory / in_run::events).value_or(""));
  for (std::string line; std::getline(lines, line);) {
    try {
      Value event = from_json(line);
      static_cast<void>(event.at("event").string() + event.at("time").string());
      history.events.push_back(std::move(event));
    } catch (const Error&) {
      ++history.broken_lines;
    }
  }
  return history;
}

}  // namespace relight::detail
