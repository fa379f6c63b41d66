#include "tier/part.hpp"

#include "base/crc.hpp"
#include "base/memory.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "format/file_reader.hpp"
#include "state/json.hpp"

namespace relight::detail {
namespace {

constexpr std::int64_t part_version = 1;
constexpr std::uint64_t footer_bytes = sizeof(std::uint64_t) + sizeof(std::uint32_t);
constexpr std::string_view part_suffix = ".part";

}  // namespace

Value CopyLabel::to_value() const {
  return Value::Map{{"id", id},
                    {"run_id", run_id},
                    {"lease", lease},
                    {"generation", generation},
                    {"step", step},
                    {"base_generation", base.first},
                    {"base_step", base.second},
                    {"start", start},
                    {"exclude", Value::of(exclude)},
                    {"owed_step", owed_step},
                    {"seconds_since_scheduled", seconds_since_scheduled}};
}

CopyLabel CopyLabel::from_value(const Value& value) {
  return {value.at("id").string(),
          value.at("run_id").string(),
          value.at("lease").string(),
          value.at("generation").integer(),
          value.at("step").integer(),
          {value.at("base_generation").integer(), value.at("base_step").integer()},
          value.at("start").string(),
          value.at("exclude").as<std::vector<std::string>>(),
          value.at("owed_step").integer(),
          value.at("seconds_since_scheduled").real()};
}

Value PartHeader::to_value() const {
  return Value::Map{{"version", part_version},
                    {"label", label.to_value()},
                    {"file_bytes", spread.file_bytes},
                    {"hosts", spread.hosts},
                    {"run", spread.run},
                    {"part", part},
                    {"crc", crc}};
}

PartHeader PartHeader::from_value(const Value& value) {
  if (value.at("version").integer() != part_version)
    throw_not_a("a version that this release reads", value.at("version"));
  PartHeader header{CopyLabel::from_value(value.at("label")),
                    {value.at("file_bytes").as<std::uint64_t>(),
                     value.at("hosts").as<std::uint32_t>(), value.at("run").as<std::uint32_t>()},
                    value.at("part").as<std::uint64_t>(),
                    value.at("crc").as<std::uint32_t>()};
  if (header.spread.run == 0 || header.part >= header.spread.parts())
    throw_not_a("one of the file's parts", value.at("part"));
  return header;
}

std::string part_prefix(const std::string& id, std::optional<std::uint64_t> part) {
  return part ? cat(id, '-', *part, '-') : cat(id, '-');
}

std::string part_name(const std::string& id, std::uint64_t part, std::uint64_t host) {
  return cat(part_prefix(id, part), host, part_suffix);
}

bool is_part_name(std::string_view name) { return name.ends_with(part_suffix); }

void write_trailer(const File& file, const PartHeader& header, std::span<const Range> metadata) {
  Value::List ranges;
  for (const Range& range : metadata) ranges.emplace_back(Value::List{range.begin, range.end});
  Value fields = header.to_value();
  fields.map()["metadata"] = std::move(ranges);
  const std::string text = to_json(fields);
  file.write_at(header.spread.part_bytes(header.part),
                text + Packer().put<std::uint64_t>(text.size()).put(crc32(text)).take());
}

Part::Part(const std::filesystem::path& path) : file_(path, O_RDONLY | O_NONBLOCK) {
  const std::uint64_t size = file_.size();
  if (size < footer_bytes) throw_damaged(path, "it is cut short");
  const std::string footer = file_.read_at(size - footer_bytes, footer_bytes);
  Unpacker in(footer);
  const auto text_bytes = in.get<std::uint64_t>();
  if (text_bytes > size - footer_bytes) throw_damaged(path, "it has no trailer");
  const std::uint64_t stripes_bytes = size - footer_bytes - text_bytes;
  const std::string text = file_.read_at(stripes_bytes, text_bytes);
  if (crc32(text) != in.get<std::uint32_t>()) throw_damaged(path, "wrong checksum of its trailer");
  parse_or_damaged(path, [&] {
    const Value fields = from_json(text);
    header_ = PartHeader::from_value(fields);
    for (const Value& range : fields.at("metadata").list()) {
      metadata_.push_back(
          {range.list().at(0).as<std::uint64_t>(), range.list().at(1).as<std::uint64_t>()});
    }
  });
  if (stripes_bytes != header_.spread.part_bytes(header_.part))
    throw_damaged(path, "its length has changed");
}

void Part::read(std::uint64_t stripe, Range range, char* out) const {
  file_.read_at(header_.spread.offset_in_part(stripe, range.begin), out, range.size());
}

std::uint32_t Part::read_stripe(std::uint64_t stripe, char* out) const {
  const Spread& spread = header_.spread;
  const Range range = spread.stored(stripe);
  read(stripe, range, out);
  return sparse_crc({out, range.size()},
                    spread.part_bytes(header_.part) - spread.offset_in_part(stripe, range.end));
}

void Part::read_all(const std::function<void(std::uint64_t, std::string_view)>& visit) const {
  const Spread& spread = header_.spread;
  Buffer buffer;
  char* bytes = buffer.reserve(Spread::stride);
  std::uint32_t crc = 0;
  for (std::uint64_t place = 0; place < spread.stripes_in(header_.part); ++place) {
    const std::uint64_t stripe = spread.stripe_at(header_.part, place);
    crc ^= read_stripe(stripe, bytes);
    const Range range = spread.stored(stripe);
    visit(range.begin, {bytes, std::min(range.size(), window_bytes)});
  }
  if (crc != header_.crc) throw_damaged(file_.path(), "wrong checksum");
}

}  // namespace relight::detail
