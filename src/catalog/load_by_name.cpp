// The public `load` is here, since a name such as `RUN@best` needs the catalog.
#include "catalog/start.hpp"
#include "checkpoint/check_mode.hpp"
#include "checkpoint/checkpointer.hpp"
#include "checkpoint/load.hpp"
#include "comm/agreement.hpp"

namespace relight {

LoadReport load(const Communicator& comm, const std::filesystem::path& path, State& state,
                const LoadOptions& options) {
  return detail::with_group(comm, detail::Call::Kind::load, [&](detail::Group& group) {
    // The file may still be in flight.
    detail::Checkpointer::of(state).wait(group);
    detail::require_same(group, path.native(), "path and options to a load");
    detail::TextSet overwritten;
    for (int attempt = 1;; ++attempt) {
      const std::filesystem::path file = detail::from_root(group, [&] {
        return path.empty() ? "" : detail::path_to_load(find_checkpoint(path)).native();
      });
      try {
        return detail::load_file(group, file, state, options, overwritten).report;
      } catch (const IoError&) {
        if (file == path ||
            !group.any(group.is_root() && detail::is_worth_finding_again(path, file, attempt)))
          throw;
      }
    }
  });
}

}  // namespace relight
