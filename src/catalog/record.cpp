#include "catalog/record.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace relight::detail {
namespace {

/// Goes up with anything that an older release would misjudge, such as a new rule for keeping.
constexpr std::int64_t record_version = 1;

constexpr std::array<std::string_view, 5> kind_names = {"scheduled", "requested", "stopped",
                                                        "final", "recovery"};

SaveKind parse_kind(const Value& name) {
  const auto* found = std::ranges::find(kind_names, name.string());
  if (found == kind_names.end()) throw_not_a("a kind of save", name);
  return static_cast<SaveKind>(found - kind_names.begin());
}

Value encode(const Policy& policy) {
  Value::List former;
  for (const Ranking& ranking : policy.former_rankings) {
    former.emplace_back(Value::Map{{"metric", ranking.metric},
                                   {"higher_is_better", ranking.higher_is_better},
                                   {"last_step", ranking.last_step}});
  }
  return Value::Map{{"last", policy.keep.last},
                    {"best", policy.keep.best},
                    {"metric", policy.keep.metric},
                    {"higher_is_better", policy.keep.higher_is_better},
                    {"promote_every", policy.keep.promote_every},
                    {"former_rankings", std::move(former)},
                    {"file_name", policy.file_name}};
}

Policy decode_policy(const Value& value) {
  Policy policy{.keep = {.last = value.at("last").as<int>(),
                         .best = value.at("best").as<int>(),
                         .metric = value.at("metric").string(),
                         .higher_is_better = value.at("higher_is_better").boolean(),
                         .promote_every = value.at("promote_every").as<int>()},
                .file_name = value.at("file_name").string()};
  for (const Value& former : value.at("former_rankings").list()) {
    policy.former_rankings.push_back({former.at("metric").string(),
                                      former.at("higher_is_better").boolean(),
                                      former.at("last_step").integer()});
  }
  return policy;
}

/// Ids become parts of paths.
const std::string& checked_id(const Value& id) {
  if (id.string().empty() || !from_hex(id.string())) throw_not_a("hexadecimal digits", id);
  return id.string();
}

RunRecord decode_record(const Value& value) {
  RunRecord record{.run_id = checked_id(value.at("run_id")),
                   .id = checked_id(value.at("id")),
                   .name = value.at("name").string(),
                   .lineage = {value.at("generation").integer()},
                   .sequence = value.at("sequence").integer(),
                   .ordinal = value.at("ordinal").integer(),
                   .epoch = value.at("epoch").integer(),
                   .kind = parse_kind(value.at("kind")),
                   .permanent = value.at("permanent").boolean(),
                   .metrics = value.at("metrics").as<Metrics>(),
                   .policy = decode_policy(value.at("policy")),
                   .start = value.at("start").string()};
  if (const Value* exclude = value.find("exclude"))
    record.exclude = exclude->as<std::vector<std::string>>();
  for (const Value& ancestor : value.at("ancestors").list()) {
    record.lineage.ancestors.push_back(
        {ancestor.at("generation").integer(), ancestor.at("last_step").integer()});
  }
  return record;
}

/// Where a checkpoint has its seal, other HDF5 files have this.
bool is_plain_hdf5(const std::filesystem::path& path) {
  constexpr std::string_view signature = "\x89HDF\r\n\x1a\n";
  const File file(path, O_RDONLY | O_NONBLOCK);
  return file.size() >= signature.size() && file.read_at(0, signature.size()) == signature;
}

}  // namespace

bool Lineage::includes(std::int64_t of_generation, std::int64_t step) const {
  return of_generation == generation ||
         std::ranges::any_of(ancestors, [&](const Ancestor& ancestor) {
           return ancestor.generation == of_generation && step <= ancestor.last_step;
         });
}

std::string_view name_of(SaveKind kind) { return kind_names.at(static_cast<std::size_t>(kind)); }

Value RunRecord::to_value() const {
  Value::List ancestors;
  for (const Lineage::Ancestor& ancestor : lineage.ancestors) {
    ancestors.emplace_back(
        Value::Map{{"generation", ancestor.generation}, {"last_step", ancestor.last_step}});
  }
  return Value::Map{{"version", record_version},
                    {"run_id", run_id},
                    {"id", id},
                    {"name", name},
                    {"generation", lineage.generation},
                    {"ancestors", std::move(ancestors)},
                    {"sequence", sequence},
                    {"ordinal", ordinal},
                    {"epoch", epoch},
                    {"kind", name_of(kind)},
                    {"permanent", permanent},
                    {"metrics", Value::of(metrics)},
                    {"policy", encode(policy)},
                    {"start", start},
                    {"exclude", Value::of(exclude)}};
}

std::optional<RunRecord> RunRecord::of(const std::filesystem::path& path, const Summary& summary) {
  if (summary.run.is_null()) return std::nullopt;
  std::optional<RunRecord> record;
  parse_or_damaged(path, [&] {
    if (summary.run.at("version").integer() <= record_version) record = decode_record(summary.run);
  });
  if (!record)
    throw IncompatibleError(cat(quote(path), " is from a newer Run; use a newer release"));
  return record;
}

std::optional<Checkpoint> Checkpoint::read(const std::filesystem::path& path) {
  try {
    const FileStatus stamp = status_of(path);
    const FileReader file(path);
    Summary summary = file.read_summary();
    std::optional<RunRecord> record = RunRecord::of(path, summary);
    if (!record) return std::nullopt;
    return Checkpoint{.path = path,
                      .bytes = file.seal().file_bytes,
                      .summary = std::move(summary),
                      .record = *std::move(record),
                      .stamp = stamp};
  } catch (const DamagedError&) {
    if (is_plain_hdf5(path)) return std::nullopt;
    throw;
  }
}

}  // namespace relight::detail
