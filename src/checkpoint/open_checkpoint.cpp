#include "checkpoint/open_checkpoint.hpp"

#include "base/clock.hpp"
#include "base/text.hpp"
#include "comm/agreement.hpp"
#include "transfer/movers.hpp"

namespace relight::detail {

OpenCheckpoint::OpenCheckpoint(Group& group, std::filesystem::path path, Io io,
                               const IoTuning& tuning, const Elsewhere* elsewhere)
    : path_(std::move(path)) {
  Fingerprint fingerprint = share_metadata(group, tuning.visibility_timeout, elsewhere);
  file_ = elsewhere != nullptr ? elsewhere->medium(group)
                               : std::make_unique<SharedFile>(group, path_, Direction::read, io,
                                                              tuning, std::move(fingerprint));
  regions_ = FileRegions(contents_.tensors, contents_.rows, contents_.rank_documents_offset,
                         contents_.rank_tensors_offset);
}

Fingerprint OpenCheckpoint::share_metadata(Group& group,
                                           std::chrono::milliseconds visibility_timeout,
                                           const Elsewhere* elsewhere) {
  std::optional<File> roots_file;
  const auto read_metadata = [&] {
    const FileReader file =
        elsewhere != nullptr ? FileReader(elsewhere->metadata()) : FileReader(path_);
    roots_file = file.file().duplicate(0);
    Packer out;
    out.put(file.seal_as_read());
    for (const auto& [path, bytes] : file.read_sections()) out.put(path).put(bytes);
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
  Unpacker in(message);
  const std::string_view seal = in.get_text();
  on_all(group, [&] {
    SectionViews sections;
    while (!in.done()) {
      const std::string_view path = in.get_text();
      sections.emplace(path, in.get_text());
    }
    contents_ = Contents::parse(path_, Seal::decode(seal).file_bytes, sections);
  });
  return {Seal::decode(seal).file_bytes, std::string(seal), std::move(roots_file)};
}

RankDocuments OpenCheckpoint::read_documents(const std::set<std::size_t>& ranks) {
  std::map<std::size_t, std::string> texts;
  std::vector<Piece> pieces;
  on_all(file_->group(), [&] {
    for (const std::size_t rank : ranks) {
      std::string& text = texts[rank];
      text.resize(contents_.rows[rank].document.size);
      if (text.empty()) continue;
      pieces.push_back(piece_in_row(regions_.of_document(rank), 0, view_of_text(text)));
    }
  });
  read(std::move(pieces));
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

void OpenCheckpoint::read(std::vector<Piece> pieces) {
  refuse(read_regions(*file_, regions_.all, std::move(pieces)));
}

void OpenCheckpoint::verify(std::span<const Piece> pieces) {
  std::vector<std::size_t> chosen(pieces.size());
  std::ranges::transform(pieces, chosen.begin(), &Piece::region);
  refuse(verify_regions(*file_, regions_.all, chosen));
}

void OpenCheckpoint::refuse(std::span<const std::size_t> wrong) {
  if (wrong.empty()) return;
  // A bad read, or one host's stale cache, must not cost a run a good checkpoint.
  file_->leave_to_root();
  const std::vector<std::size_t> damaged = verify_regions(*file_, regions_.all, wrong);
  if (!damaged.empty())
    throw_damaged(path_, "wrong checksum of " + list_some(regions_.labels(damaged)));
  throw IoError(cat(quote(path_), " is whole, but reading it gave wrong bytes for ",
                    list_some(regions_.labels(wrong))));
}

}  // namespace relight::detail
