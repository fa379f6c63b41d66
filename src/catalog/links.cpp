#include "catalog/links.hpp"

#include <fcntl.h>

#include <ranges>

#include "catalog/retention.hpp"
#include "state/tensor_bytes.hpp"
#include "store/directory.hpp"

namespace relight::detail {
namespace {

void copy_durably(const std::filesystem::path& from, const std::filesystem::path& to) {
  const File source(from, O_RDONLY);
  File copy(to, O_WRONLY | O_CREAT | O_EXCL);
  for_each_block({0, source.size()}, 8 << 20, [&](Range block) {
    copy.write_at(block.begin, source.read_at(block.begin, block.size()));
  });
  copy.sync();
  copy.close();
}

void point(const Catalog& catalog, const char* name, const Checkpoint* target) {
  const std::filesystem::path link = catalog.directory / name;
  const std::optional<Checkpoint> current = read_link(link);
  if (target == nullptr) {
    if (current && current->record.run_id == catalog.settings.run_id) remove_file(link);
    return;
  }
  if (current && current->summary.run == target->summary.run) return;
  const TemporaryName fresh(link);
  if (!store_of(link)->hard_link(target->path, fresh.path()) &&
      !store_of(link)->symbolic_link(target->path.filename(), fresh.path())) {
    copy_durably(target->path, fresh.path());
  }
  fresh.replace_target();
}

}  // namespace

std::optional<Checkpoint> read_link(const std::filesystem::path& link) {
  try {
    return Checkpoint::read(link);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void update_links(const Catalog& catalog, const Ranking& ranking) {
  const auto newest_first = std::views::reverse(catalog.live);
  const auto last = std::ranges::find(newest_first, false, &Checkpoint::is_recovery);
  point(catalog, in_run::last, last != newest_first.end() ? &*last : nullptr);
  const std::vector<const Checkpoint*> best = ranked(catalog.live, ranking);
  point(catalog, in_run::best, best.empty() ? nullptr : best.front());
}

}  // namespace relight::detail
