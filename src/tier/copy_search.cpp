#include "tier/copy_search.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "comm/agreement.hpp"

namespace relight::detail {

CopySearch::CopySearch(Group& group, const Hosts& hosts, const Catalog* catalog, Filter is_wanted)
    : group_(group),
      hosts_(hosts),
      catalog_(catalog),
      is_wanted_(std::move(is_wanted)),
      found_(gather_parts(group, hosts)) {
  on_root(group, [&] {
    lease_ = CopyLease::read(catalog_->directory);
    inventory_ = {found_, lease_, *catalog_};
    if (found_.empty() && !lease_.token.empty())
      log_warning("none of these hosts has a local copy from the last job, which did not finish");
  });
}

const Copy* CopySearch::choose_after(HistoryPoint point) const {
  const auto found = std::ranges::find_if(inventory_.usable, [&](const Copy& copy) {
    return copy.label.point() > point && !tried_.contains(copy.label.id) && is_wanted_(copy.label);
  });
  return found != inventory_.usable.end() ? &*found : nullptr;
}

void CopySearch::note_damage(const FoundPart& part) {
  for (FoundPart& found : found_) {
    if (found.host == part.host && found.file_name == part.file_name)
      found.damage = "it has a wrong checksum, or cannot be read";
  }
  log_warning(cat(quote(hosts_.directory / part.file_name), " on ", part.host_name, " is damaged"));
}

std::optional<CopyReader> CopySearch::next_after(HistoryPoint point) {
  while (true) {
    const Copy* copy = choose_after(point);
    if (!group_.any(copy != nullptr)) return std::nullopt;
    CopyReader reader(group_, hosts_, copy);
    if (reader.damaged().empty()) {
      tried_.insert(reader.label().id);
      return reader;
    }
    on_root(group_, [&] {
      for (const std::size_t part : reader.damaged()) note_damage(copy->parts[part]);
      inventory_ = {found_, lease_, *catalog_};
    });
  }
}

}  // namespace relight::detail
