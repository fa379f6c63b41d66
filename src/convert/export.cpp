#include "convert/export.hpp"

#include <fcntl.h>

#include <ranges>
#include <set>

#include "base/crc.hpp"
#include "base/text.hpp"
#include "convert/safetensors.hpp"
#include "convert/source.hpp"
#include "relight/run.hpp"
#include "state/dtype.hpp"
#include "state/names.hpp"
#include "state/rounding.hpp"
#include "state/tensor_bytes.hpp"
#include "store/directory.hpp"

namespace relight::convert {
namespace {

using namespace detail;

class Export {
 public:
  Export(const std::filesystem::path& checkpoint, ExportOptions options)
      : reader_(checkpoint), options_(std::move(options)) {}

  Exported write_file(const std::filesystem::path& out) {
    choose_tensors();
    note_what_is_lost();
    return write(out);
  }

  Exported write_folder(const std::filesystem::path& folder) {
    choose_model();
    const bool is_adapter = pretrained_ != nullptr && pretrained_->at("is_adapter").boolean();
    if (!is_adapter && lacks_base(options_.only[0])) {
      throw UsageError(cat(quote(reader_.file().path()), " lacks the frozen weights of ",
                           quote(options_.only[0]), ". Load it into the model, and export that"));
    }
    choose_tensors();
    Value::Map files;
    if (pretrained_ != nullptr) {
      files = pretrained_->at("files").map();
    } else {
      note_what_is_lost();
      notes_.emplace_back("the checkpoint has no config of this model, so add its config.json");
    }
    const auto out = folder / (is_adapter ? "adapter_model.safetensors" : "model.safetensors");
    require_free(out, options_.overwrite);
    for (const std::string& name : std::views::keys(files)) {
      if (!name.ends_with("config.json") || name.find('/') != std::string::npos)
        throw_damaged(reader_.file().path(), "it names the file " + quote(name));
      require_free(folder / name, options_.overwrite);
    }
    make_directories(folder);
    Exported exported = write(out);
    for (const auto& [name, text] : files) replace_file(folder / name, text.string());
    return exported;
  }

 private:
  Exported write(const std::filesystem::path& out) {
    if (is_same_file(reader_.file().path(), out))
      throw UsageError(cat(quote(out), " is the checkpoint itself"));
    const std::string header = encode_safetensors_header(tensors_);
    const TemporaryName temporary(out);
    File file(temporary.path(), O_WRONLY | O_CREAT | O_EXCL);
    file.write_at(0, header);
    for (std::size_t i = 0; i < rows_.size(); ++i)
      copy(reader_.contents().tensors[rows_[i]], tensors_[i].dtype, file,
           header.size() + tensors_[i].offset);
    file.sync();
    file.close();
    temporary.replace_target();
    return {out, rows_.size(), notes_};
  }

  static std::string note_of(const std::string& tracked, const char* topic) {
    return cat(record::notes, '/', escape(cat(tracked, ".$", topic)));
  }

  [[nodiscard]] bool lacks_base(const std::string& tracked) const {
    return std::ranges::count(reader_.contents().entries.per_rank, note_of(tracked, "base")) > 0;
  }

  [[nodiscard]] std::set<std::string> tracked_names() const {
    std::set<std::string> tracked;
    for (const IndexRow& row : reader_.contents().tensors.rows())
      tracked.insert(unescape(tracked_part(row.name)));
    return tracked;
  }

  void choose_model() {
    if (options_.only.size() > 1) throw UsageError("a folder takes one model, so name only one");
    const auto& values = reader_.contents().values;
    if (options_.only.empty()) {
      std::ranges::copy_if(tracked_names(), std::back_inserter(options_.only), [&](auto& name) {
        return values.contains(note_of(name, "pretrained"));
      });
    }
    if (options_.only.size() != 1) options_.only = {"model"};
    const auto found = values.find(note_of(options_.only[0], "pretrained"));
    if (found != values.end()) pretrained_ = &found->second;
  }

  [[nodiscard]] bool is_chosen(std::string_view name) const {
    return !is_reserved(name) &&
           (options_.only.empty() ||
            std::ranges::count(options_.only, unescape(tracked_part(name))) > 0);
  }

  [[nodiscard]] DType type_for(const IndexRow& row) const {
    return is_convertible(row.dtype) ? options_.dtype.value_or(row.dtype) : row.dtype;
  }

  /// Nothing for one that the model's library does not want.
  [[nodiscard]] std::optional<std::string> key_for(std::string_view name) const {
    std::string tracked = unescape(tracked_part(name));
    if (!key_part(name)) return tracked;
    const std::string key = unescape(key_part(name).value_or(""));
    if (pretrained_ == nullptr) return (options_.only.size() == 1 ? "" : tracked + ".") + key;
    if (const Value* other = pretrained_->at("keys").find(key))
      return other->is_null() ? std::nullopt : std::optional(other->string());
    const std::string& prefix = pretrained_->at("prefix").string();
    if (pretrained_->at("is_adapter").boolean() || !key.starts_with(prefix)) return std::nullopt;
    return key.substr(prefix.size());
  }

  void choose_tensors() {
    const Index& index = reader_.contents().tensors;
    for (std::size_t row = 0; row < index.size(); ++row) {
      if (is_chosen(index[row].name) && key_for(index[row].name)) rows_.push_back(row);
    }
    const std::set<std::string> tracked = tracked_names();
    for (const std::string& name : options_.only) {
      if (tracked.contains(name)) continue;
      throw UsageError(cat(quote(reader_.file().path()), " has no shared tensors under ",
                           quote(name), ", but under ",
                           list_some(std::vector(tracked.begin(), tracked.end()))));
    }
    // Wide elements first: then each tensor is aligned, with no padding.
    std::ranges::stable_sort(rows_, std::greater(),
                             [&](std::size_t row) { return element_bytes(type_for(index[row])); });
    for (const std::size_t number : rows_) {
      const IndexRow row = index[number];
      tensors_.push_back({key_for(row.name).value_or(""), type_for(row), row.shape, data_bytes_});
      data_bytes_ += byte_count(type_for(row), row.shape);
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
    for (const std::string& name : tracked_names()) {
      if (is_chosen(escape(name)) && lacks_base(name))
        notes_.push_back("left out, as the checkpoint lacks them: the frozen weights of " + name);
    }
  }

  void copy(const IndexRow& row, DType dtype, const File& file, std::uint64_t offset) {
    std::uint32_t crc = 0;
    bool overflows = false;
    for_each_block({row.offset, row.offset + byte_count(row.dtype, row.shape)}, block_bytes,
                   [&](Range block) {
                     std::string bytes = reader_.file().read_at(block.begin, block.size());
                     crc = crc32(bytes, crc);
                     if (dtype != row.dtype)
                       bytes = convert_floats(bytes, row.dtype, dtype, overflows);
                     file.write_at(std::exchange(offset, offset + bytes.size()), bytes);
                     if (options_.on_progress) options_.on_progress(bytes.size(), data_bytes_);
                   });
    if (crc != row.crc) throw_damaged(reader_.file().path(), cat("wrong checksum of ", row.name));
    if (overflows)
      notes_.push_back(
          cat("too large for ", name_of(dtype), ", and now infinite: elements of ", row.name));
  }

  detail::FileReader reader_;
  ExportOptions options_;
  /// For a folder, what the checkpoint says of its model.
  const Value* pretrained_ = nullptr;
  std::vector<std::size_t> rows_;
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

Exported export_weights(const std::string& checkpoint, const std::filesystem::path& out,
                        const ExportOptions& options) {
  if (out.native().ends_with('/') || names_directory(out))
    return Export(find_checkpoint(checkpoint), options).write_folder(out);
  require_free(out, options.overwrite);
  Exported exported = Export(find_checkpoint(checkpoint), options).write_file(out);
  if (out.extension() == ".pt" || out.extension() == ".pth" || out.extension() == ".bin")
    exported.notes.emplace_back("in spite of its name it is safetensors, not a file of torch.save");
  return exported;
}

}  // namespace relight::convert
