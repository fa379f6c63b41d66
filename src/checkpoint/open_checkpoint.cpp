#include "checkpoint/open_checkpoint.hpp"

#include "base/clock.hpp"
#include "base/text.hpp"
#include "comm/agreement.hpp"
#include "comm/bits.hpp"
#include "state/tensor_bytes.hpp"
#include "transfer/movers.hpp"

namespace relight::detail {

OpenCheckpoint::OpenCheckpoint(Group& group, std::filesystem::path path, Io io,
                               const IoTuning& tuning, const Elsewhere* elsewhere)
    : path_(std::move(path)) {
  Fingerprint fingerprint = share_metadata(group, tuning.visibility_timeout, elsewhere);
  file_ = elsewhere != nullptr ? elsewhere->medium(group)
                               : std::make_unique<SharedFile>(group, path_, Direction::read, io,
                                                              tuning, std::move(fingerprint));
}

Fingerprint OpenCheckpoint::share_metadata(Group& group,
                                           std::chrono::milliseconds visibility_timeout,
                                           const Elsewhere* elsewhere) {
  std::optional<File> roots_file;
  // These two may be large, and so travel apart from the rest.
  std::string index;
  std::string bulk;
  const auto read_metadata = [&] {
    const FileReader file =
        elsewhere != nullptr ? FileReader(elsewhere->metadata()) : FileReader(path_);
    roots_file = file.file().duplicate(0);
    Sections sections = file.read_sections();
    for (auto& [path, bytes] : sections) {
      if (path == dataset::index) index = std::exchange(bytes, {});
      if (path == dataset::bulk) bulk = std::exchange(bytes, {});
    }
    Packer out;
    out.put(file.seal_as_read()).put(index.size());
    for (const auto& [path, bytes] : sections) out.put(path).put(bytes);
    return out.take();
  };
  const std::string message = from_root(group, [&] {
    std::string metadata;
    const bool is_read = retry_for(visibility_timeout, [&] {
      try {
        metadata = read_metadata();
        return true;
      } catch (const StaleFile&) {
        return false;
      }
    });
    return is_read ? metadata : read_metadata();
  });
  group.broadcast(bulk, 0);
  Unpacker in(message);
  const std::string_view seal = in.get_text();
  const auto index_bytes = in.get<std::uint64_t>();
  const std::uint64_t file_bytes = Seal::decode(seal).file_bytes;
  on_all(group, [&] {
    SectionViews sections = {{dataset::bulk, bulk}};
    while (!in.done()) {
      const std::string_view path = in.get_text();
      sections.emplace(path, in.get_text());
    }
    parse_or_damaged(path_, [&] {
      contents_ = Contents::parse_all_but_index(sections);
      contents_.tensors.reserve(index_bytes, contents_.index_widths);
    });
  });
  share_index(group, std::exchange(index, {}), index_bytes);
  on_root(group, [&] { parse_or_damaged(path_, [&] { contents_.check(file_bytes); }); });
  return {file_bytes, std::string(seal), std::move(roots_file)};
}

/// A block at a time, since its rows are much wider in the file than in memory.
void OpenCheckpoint::share_index(Group& group, std::string_view roots_index, std::uint64_t bytes) {
  constexpr std::uint64_t rows_per_block = 4096;
  const IndexWidths& widths = contents_.index_widths;
  std::string block;
  for_each_block({0, bytes}, rows_per_block * widths.row_bytes(), [&](Range range) {
    block.resize(range.size());
    if (group.is_root()) roots_index.copy(block.data(), range.size(), range.begin);
    group.broadcast_bytes(block, 0);
    on_all(group,
           [&] { parse_or_damaged(path_, [&] { contents_.tensors.decode(block, widths); }); });
  });
}

RankDocuments OpenCheckpoint::read_documents(const std::set<std::size_t>& ranks) {
  std::map<std::size_t, std::string> texts;
  Targets targets;
  on_all(file_->group(), [&] {
    for (const std::size_t rank : ranks) {
      std::string& text = texts[rank];
      text.resize(contents_.rows[rank].document.size);
      if (text.empty()) continue;
      targets.push_back(
          {regions().number_of(rank, RowPart::document), shard_in_row(0, view_of_text(text))});
    }
  });
  read(targets);
  RankDocuments documents;
  on_all(file_->group(), [&] {
    parse_or_damaged(path_, [&] {
      for (const auto& [rank, text] : texts) {
        documents[rank] = RankDocument::decode(text, contents_.rows[rank]);
      }
    });
  });
  return documents;
}

void OpenCheckpoint::read(const Targets& targets) {
  const FileRegions all = regions();
  constexpr std::uint32_t unlisted = UINT32_MAX;
  std::vector<std::uint32_t> places(targets.empty() ? 0 : all.size(), unlisted);
  std::vector<Region> own;
  std::vector<Piece> pieces;
  own.reserve(targets.size());
  pieces.reserve(targets.size());
  for (const auto& [number, shard] : targets) {
    if (places[number] == unlisted) {
      places[number] = static_cast<std::uint32_t>(own.size());
      own.push_back(all[number]);
    }
    pieces.push_back({.region = places[number], .shard = &shard});
  }
  refuse(read_regions(*file_, own, pieces));
}

void OpenCheckpoint::verify(const Targets& targets) {
  Bits chosen(regions().size());
  for (const Target& target : targets) chosen.insert(target.region);
  chosen.unite(file_->group());
  const std::vector<std::uint32_t> numbers = chosen.numbers();
  refuse(damaged_among(std::vector<std::size_t>(numbers.begin(), numbers.end())));
}

std::vector<std::size_t> OpenCheckpoint::damaged_among(std::span<const std::size_t> numbers) {
  const auto ranks = static_cast<std::size_t>(file_->group().size());
  std::vector<Region> share;
  for (auto i = static_cast<std::size_t>(file_->group().rank()); i < numbers.size(); i += ranks)
    share.push_back(regions()[numbers[i]]);
  return verify_regions(*file_, std::move(share));
}

void OpenCheckpoint::refuse(std::span<const std::size_t> wrong) {
  if (wrong.empty()) return;
  // A bad read, or one host's stale cache, must not cost a run a good checkpoint.
  file_->leave_to_root();
  const std::vector<std::size_t> damaged = damaged_among(wrong);
  if (!damaged.empty())
    throw_damaged(path_, "wrong checksum of " + list_some(regions().labels(damaged)));
  throw IoError(cat(quote(path_), " is whole, but reading it gave wrong bytes for ",
                    list_some(regions().labels(wrong))));
}

}  // namespace relight::detail
