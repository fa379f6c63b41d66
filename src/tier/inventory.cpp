#include "tier/inventory.hpp"

#include <map>

#include "base/host.hpp"
#include "base/text.hpp"
#include "store/directory.hpp"

namespace relight::detail {
namespace {

/// Empty if the copy continues what the shared directory holds.
std::string why_not_in_history(const CopyLabel& label, const CopyLease& lease,
                               const Catalog& catalog) {
  if (!lease.covers(label.lease, label.id))
    return "the run has been rolled back since, or has gone on without it";
  // A damaged checkpoint was not meant to go, but a deleted one was.
  const HistoryPoint base = label.id == lease.inherited ? lease.base : label.base;
  if (newest_point(catalog) < base && catalog.unreadable.empty())
    return cat("it follows the checkpoint of step ", base.second, ", which was removed");
  return {};
}

/// Picks a holder for each part, and returns why some part has none.
std::string cover(Copy& copy, const std::vector<const FoundPart*>& own,
                  const std::vector<const FoundPart*>& damaged) {
  std::map<std::uint64_t, std::vector<const FoundPart*>> holders;
  for (const FoundPart* found : own) {
    if (found->header && found->damage.empty() && found->header->spread == copy.spread)
      holders[found->header->part].push_back(found);
  }
  std::map<std::size_t, std::size_t> parts_by_host;
  for (std::uint64_t part = 0; part < copy.spread.parts(); ++part) {
    if (holders[part].empty()) {
      const std::string prefix = part_prefix(copy.label.id, part);
      const auto bad = std::ranges::find_if(
          damaged, [&](const FoundPart* found) { return found->file_name.starts_with(prefix); });
      return cat("part ", part + 1, " of ", copy.spread.parts(),
                 bad != damaged.end()
                     ? cat(" is damaged on ", (*bad)->host_name, ": ", (*bad)->damage)
                     : " is lost: none of these hosts has it");
    }
    const FoundPart* least_busy = std::ranges::min(
        holders[part], {}, [&](const FoundPart* found) { return parts_by_host[found->host]; });
    ++parts_by_host[least_busy->host];
    copy.parts.push_back(*least_busy);
  }
  return {};
}

}  // namespace

Value FoundPart::to_value() const {
  return Value::Map{{"host", host},
                    {"host_name", host_name},
                    {"file", file_name},
                    {"header", header ? header->to_value() : Value()},
                    {"damage", damage}};
}

FoundPart FoundPart::from_value(const Value& value) {
  const Value& header = value.at("header");
  return {value.at("host").as<std::size_t>(), value.at("host_name").string(),
          value.at("file").string(),
          header.is_null() ? std::nullopt : std::optional(PartHeader::from_value(header)),
          value.at("damage").string()};
}

std::vector<FoundPart> list_parts(const std::filesystem::path& directory, bool verify) {
  std::vector<FoundPart> parts;
  for (const std::filesystem::path& path : list_directory(directory)) {
    if (!is_part_name(path.filename().native())) continue;
    FoundPart& found = parts.emplace_back(FoundPart{0, host_name(), path.filename()});
    try {
      const Part part(path);
      found.header = part.header();
      if (verify) part.read_all([](std::uint64_t, std::string_view) {});
    } catch (const Error& error) {
      found.damage = error.what();
    }
  }
  return parts;
}

HistoryPoint newest_point(const Catalog& catalog) {
  if (catalog.live.empty()) return CopyLabel().base;
  return {catalog.live.back().record.lineage.generation, catalog.live.back().step()};
}

Inventory::Inventory(const std::vector<FoundPart>& found, const CopyLease& lease,
                     const Catalog& catalog) {
  struct Found {
    Copy copy;
    std::vector<const FoundPart*> parts;
  };
  std::map<std::string, Found> by_id;
  std::vector<const FoundPart*> damaged;
  for (const FoundPart& part : found) {
    if (!part.damage.empty()) damaged.push_back(&part);
    if (!part.header) continue;
    Found& one = by_id[part.header->label.id];
    one.copy = {part.header->label, part.header->spread};
    one.parts.push_back(&part);
  }
  for (const FoundPart* part : damaged) {
    if (!by_id.contains(part->file_name.substr(0, part->file_name.find('-'))))
      refused.push_back({std::nullopt, cat("on ", part->host_name, ", ", part->damage)});
  }
  for (auto& [id, one] : by_id) {
    const CopyLabel& label = one.copy.label;
    const bool is_own = label.run_id == catalog.settings.run_id;
    std::string reason =
        is_own ? why_not_in_history(label, lease, catalog) : "it was left by another run";
    const bool is_in_history = reason.empty();
    if (is_in_history) reason = cover(one.copy, one.parts, damaged);
    if (reason.empty()) {
      usable.push_back(std::move(one.copy));
      continue;
    }
    refused.push_back({is_own ? std::optional(label.step) : std::nullopt,
                       cat("the local copy of step ", label.step, " cannot be used: ", reason),
                       is_in_history});
  }
  std::ranges::sort(usable, std::greater(), [](const Copy& copy) { return copy.label.point(); });
  std::ranges::sort(refused, std::greater(), &Refused::step);
}

bool Inventory::lacks_parts_after(std::int64_t step) const {
  return std::ranges::any_of(
      refused, [&](const Refused& copy) { return copy.lacks_parts && copy.step > step; });
}

std::vector<std::string> Inventory::reasons_after(std::int64_t step) const {
  std::vector<std::string> reasons;
  for (const Refused& copy : refused) {
    if (copy.step.value_or(INT64_MAX) > step) reasons.push_back(copy.reason);
  }
  return reasons;
}

}  // namespace relight::detail
