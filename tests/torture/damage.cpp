// Flipped bits and files that are cut short.
#include <fcntl.h>

#include <random>

#include "base/text.hpp"
#include "comm/agreement.hpp"
#include "format/file_reader.hpp"
#include "state/box.hpp"
#include "subject.hpp"

namespace relight::testing {
namespace {

using namespace detail;

/// All of the file but its padding.
std::vector<Extent> parts_of(const std::filesystem::path& path) {
  const FileReader file(path);
  const Sections sections = file.read_sections();
  const Contents& contents = file.contents();
  std::vector<Extent> parts = {{0, seal_bytes}, {0, 60}, file.seal().extent_list};
  const std::string& padded = sections.at(dataset::extent_list);
  const Value list = from_json(padded.substr(0, padded.find('\0')));
  const auto add = [&](const Value& extent) {
    parts.push_back({extent.list()[0].as<std::uint64_t>(), extent.list()[1].as<std::uint64_t>()});
  };
  for (const Value& extent : list.at("hdf5").list()) add(extent);
  for (const auto& [name, extent] : list.at("sections").map()) add(extent);
  for (const IndexRow& row : contents.tensors.rows())
    parts.push_back({row.offset, byte_count(row.dtype, row.shape)});
  for (const RankRow& row : contents.rows) {
    parts.push_back({contents.rank_documents_offset + row.document.offset, row.document.size});
    parts.push_back({contents.rank_tensors_offset + row.tensors.offset, row.tensors.size});
  }
  return parts;
}

}  // namespace

void damage_at_random(const Communicator& world, const Value& arguments) {
  Subject subject(world, arguments.at("directory").string(), arguments);
  subject.resume();
  subject.step();
  const std::filesystem::path path = subject.run.save().value_or(Saved()).file.path;
  const File file(path, O_RDWR);
  const std::string whole = file.read_at(0, file.size());
  const std::vector<Extent> parts = parts_of(path);
  const std::unique_ptr<Group> group = Group::open(world);
  LoadOptions options{.io = parse_io(arguments.at("io").string())};
  std::mt19937_64 dice(arguments.at("seed").as<std::uint64_t>());

  for (std::int64_t trial = 0; trial < arguments.at("count").integer(); ++trial) {
    // By part first, so that the small ones get their share.
    const Extent part = parts[dice() % parts.size()];
    const std::uint64_t at = part.offset + (dice() % part.size);
    const char flipped = static_cast<char>(whole[at] ^ (1 << (dice() % 8)));
    const bool cuts = dice() % 10 == 0;
    options.verify = dice() % 2 == 0 ? Verify::first : Verify::while_reading;
    on_root(*group, [&] {
      cuts ? std::filesystem::resize_file(path, at) : file.write_at(at, {&flipped, 1});
    });
    subject.numbers.set(0);
    try {
      load(world, path, subject.run.state(), options);
      throw std::logic_error(cat(cuts ? "a cut" : "a flip", " at byte ", at, " went unnoticed"));
    } catch (const DamagedError&) {
      if (options.verify == Verify::first && !subject.numbers.is_at(0))
        throw std::logic_error(cat("damage at byte ", at, " reached the state"));
    }
    on_root(*group, [&] {
      file.write_at(at, std::string_view(whole).substr(at, cuts ? whole.size() : 1));
    });
    if (world.rank() == 0) tell({{"refused", cuts ? "cut" : "flip"}});
  }
  load(world, path, subject.run.state(), options);
  if (!subject.numbers.is_at(1)) throw std::logic_error("the mended file does not load");
  subject.run.finish();
}

}  // namespace relight::testing
