#include <fcntl.h>

#include <set>

#include "base/crc.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/findings.hpp"
#include "convert/rounding.hpp"
#include "convert/safetensors.hpp"
#include "convert/source.hpp"
#include "state/dtype.hpp"
#include "state/names.hpp"
#include "state/tensor_bytes.hpp"
#include "store/directory.hpp"

namespace relight::cli {
namespace {

using namespace detail;
using convert::SafeTensor;

class Export {
 public:
  Export(const std::filesystem::path& checkpoint, const ExportOptions& options)
      : reader_(checkpoint), options_(options) {
    choose_tensors();
    note_what_is_lost();
  }

  Result write(const std::filesystem::path& out) {
    const std::string header = convert::encode_safetensors_header(tensors_);
    const TemporaryName temporary(out);
    File file(temporary.path(), O_WRONLY | O_CREAT | O_EXCL);
    file.write_at(0, header);
    Progress progress("writing " + out.filename().native(), data_bytes_);
    for (std::size_t i = 0; i < rows_.size(); ++i)
      copy(*rows_[i], tensors_[i].dtype, file, header.size() + tensors_[i].offset, progress);
    file.sync();
    file.close();
    temporary.replace_target();
    return written(out, rows_.size(), notes_);
  }

 private:
  [[nodiscard]] bool is_chosen(std::string_view name) const {
    return !is_reserved(name) &&
           (options_.only.empty() ||
            std::ranges::count(options_.only, unescape(tracked_part(name))) > 0);
  }

  [[nodiscard]] DType type_for(const IndexRow& row) const {
    return convert::is_convertible(row.dtype) ? options_.dtype.value_or(row.dtype) : row.dtype;
  }

  [[nodiscard]] std::string key_for(const std::string& name) const {
    std::string tracked = unescape(tracked_part(name));
    const auto key = key_part(name);
    if (!key) return tracked;
    return (options_.only.size() == 1 ? "" : tracked + ".") + unescape(*key);
  }

  void choose_tensors() {
    std::set<std::string> tracked;
    for (const IndexRow& row : reader_.contents().tensors) {
      tracked.insert(unescape(tracked_part(row.name)));
      if (is_chosen(row.name)) rows_.push_back(&row);
    }
    for (const std::string& name : options_.only) {
      if (tracked.contains(name)) continue;
      throw UsageError(cat(quote(reader_.file().path()), " has no shared tensors under ",
                           quote(name), ", but under ",
                           list_some(std::vector(tracked.begin(), tracked.end()))));
    }
    // Wide elements first: then each tensor is aligned, with no padding.
    std::ranges::stable_sort(rows_, std::greater(),
                             [&](const IndexRow* row) { return element_bytes(type_for(*row)); });
    for (const IndexRow* row : rows_) {
      tensors_.push_back({key_for(row->name), type_for(*row), row->shape, data_bytes_});
      data_bytes_ += byte_count(type_for(*row), row->shape);
    }
  }

  void note_what_is_lost() {
    const auto note = [&](const char* what, std::vector<std::string> names) {
      std::erase_if(names, [&](const std::string& name) { return !is_chosen(name); });
      if (!names.empty()) notes_.push_back(what + list_some(names));
    };
    const Contents& contents = reader_.contents();
    const auto values = std::views::keys(contents.values);
    note("left out, as they are no tensors: ", {values.begin(), values.end()});
    note("left out, as each rank has its own: ", contents.entries.per_rank);
    note("the ranks' copies differ, and the lowest rank's counts: ", contents.entries.differing);
  }

  void copy(const IndexRow& row, DType dtype, const File& file, std::uint64_t offset,
            Progress& progress) {
    std::uint32_t crc = 0;
    bool overflows = false;
    for_each_block({row.offset, row.offset + byte_count(row.dtype, row.shape)},
                   convert::block_bytes, [&](Range block) {
                     std::string bytes = reader_.file().read_at(block.begin, block.size());
                     crc = crc32(bytes, crc);
                     if (dtype != row.dtype)
                       bytes = convert::convert_floats(bytes, row.dtype, dtype, overflows);
                     file.write_at(std::exchange(offset, offset + bytes.size()), bytes);
                     progress.add(bytes.size());
                   });
    if (crc != row.crc) throw_damaged(reader_.file().path(), "wrong checksum of " + row.name);
    if (overflows)
      notes_.push_back(
          cat("too large for ", name_of(dtype), ", and now infinite: elements of ", row.name));
  }

  detail::FileReader reader_;
  const ExportOptions& options_;
  std::vector<const IndexRow*> rows_;
  std::vector<SafeTensor> tensors_;
  std::uint64_t data_bytes_ = 0;
  std::vector<std::string> notes_;
};

}  // namespace

void require_free(const std::filesystem::path& out, bool overwrite) {
  if (!out.has_filename() || names_directory(out))
    throw UsageError(cat(quote(out), " is not the name of a file"));
  if (!overwrite && is_present(out))
    throw UsageError(cat(quote(out), " exists; --force replaces it"));
}

Result written(const std::filesystem::path& out, std::size_t tensors,
               const std::vector<std::string>& notes) {
  const std::uint64_t bytes = status_of(out).bytes;
  Result result{
      {{"path", out.native()}, {"tensors", tensors}, {"bytes", bytes}, {"notes", Value::of(notes)}},
      notes};
  result.lines.push_back(
      cat("wrote ", out.native(), ": ", tensors, " tensors, ", format_bytes(bytes)));
  return result;
}

Result export_weights(const std::string& checkpoint, const std::string& out,
                      const ExportOptions& options) {
  require_free(out, options.overwrite);
  const std::filesystem::path source = find_checkpoint(checkpoint);
  if (is_same_file(source, out)) throw UsageError(cat(quote(out), " is the checkpoint itself"));
  return Export(source, options).write(out);
}

}  // namespace relight::cli
