#include <fcntl.h>

#include <set>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "convert/safetensors.hpp"
#include "convert/source.hpp"
#include "run/config_text.hpp"
#include "state/json.hpp"
#include "state/names.hpp"
#include "state/tensor_bytes.hpp"
#include "store/directory.hpp"

namespace relight::convert {
namespace {

using namespace detail;
using std::filesystem::path;

/// O_NONBLOCK keeps a named pipe from hanging the command.
constexpr int for_reading = O_RDONLY | O_NONBLOCK;

void as_malformed(const path& file, std::string_view kind, const std::function<void()>& parse) {
  try {
    parse();
  } catch (const IoError&) {
    throw;
  } catch (const Error& error) {
    throw DamagedError(cat(quote(file), " is no valid ", kind, ": ", error.what()));
  }
}

/// With offsets from the start of the file.
std::vector<SafeTensor> list_tensors(const path& name) {
  const File file(name, for_reading);
  std::vector<SafeTensor> tensors;
  as_malformed(name, "safetensors file", [&] {
    constexpr std::uint64_t length_bytes = 8;
    const std::string start = file.read_at(0, std::min(file.size(), length_bytes));
    if (start.starts_with("PK\3\4"))
      throw UsageError("if torch.save wrote it, use relight.convert in Python");
    const auto length = Unpacker(start).get<std::uint64_t>();
    if (length > std::min(longest_header_bytes, file.size() - length_bytes))
      throw DamagedError(cat("its header would have ", length, " bytes"));
    tensors = parse_safetensors_header(file.read_at(length_bytes, length),
                                       file.size() - length_bytes - length);
    for (SafeTensor& tensor : tensors) tensor.offset += length_bytes + length;
  });
  return tensors;
}

void add_tensor(const path& file, const SafeTensor& tensor, const std::string& tracked,
                Source& source) {
  const Range range{tensor.offset, tensor.offset + byte_count(tensor.dtype, tensor.shape)};
  // Opened for each tensor, since a set may have more files than a process may hold open.
  const auto read = [file, range](const TakeBytes& take) {
    const File opened(file, for_reading);
    for_each_block(range, block_bytes,
                   [&](Range block) { take(opened.read_at(block.begin, block.size())); });
  };
  source.tensors.push_back(
      {escape(tracked) + "/" + escape(tensor.key), tensor.dtype, tensor.shape, read});
}

/// The keys that each file is to have.
std::map<std::string, std::set<std::string>> read_index(const path& index) {
  std::map<std::string, std::set<std::string>> keys;
  as_malformed(index, "index of safetensors files", [&] {
    const File file(index, for_reading);
    if (file.size() > longest_header_bytes) throw DamagedError("it is too long");
    const Value parsed = from_plain_json(to_strict_json(file.read_at(0, file.size())));
    for (const auto& [key, file_name] : parsed.at("weight_map").map()) {
      const std::string& name = file_name.string();
      if (name.find_first_of(std::string_view("/\0", 2)) != std::string::npos ||
          name.find_first_not_of('.') == std::string::npos)
        throw DamagedError(cat(quote(name), " is not the name of a file beside it"));
      keys[name].insert(key);
    }
  });
  return keys;
}

/// Like `model-00001-of-00002.safetensors`.
bool is_one_of_several(const path& file) {
  const std::string stem = file.stem();
  const std::size_t digits = stem.find_last_not_of("0123456789") + 1;
  const std::string count = stem.substr(std::min(stem.find_first_not_of('0', digits), stem.size()));
  return stem.substr(0, digits).ends_with("-of-") && !count.empty() && count != "1";
}

path only_set_in(const path& directory) {
  for (const std::string_view ending : {".safetensors.index.json", ".safetensors"}) {
    std::vector<path> found = list_directory(directory);
    std::erase_if(found, [&](const path& file) { return !file.native().ends_with(ending); });
    if (found.size() == 1 && is_one_of_several(found.front())) {
      throw UsageError(
          cat(quote(found.front()),
              " is a part of a set that has no index here; name it to import it alone"));
    }
    if (found.size() == 1) return found.front();
    if (found.size() > 1)
      throw UsageError(cat(quote(directory), " has several *", ending, "; name one"));
  }
  throw UsageError(cat(quote(directory),
                       " has no safetensors. For a directory of torch.distributed.checkpoint, use "
                       "relight.convert in Python."));
}

}  // namespace

Source read_safetensors(const path& given, const std::string& tracked) {
  const path name = std::filesystem::is_directory(given) ? only_set_in(given) : given;
  Source source;
  source.files.push_back(name);
  if (name.extension() != ".json") {
    for (const SafeTensor& tensor : list_tensors(name)) add_tensor(name, tensor, tracked, source);
    return source;
  }
  for (auto& [file_name, keys] : read_index(name)) {
    const path file = source.files.emplace_back(directory_of(name) / file_name);
    for (const SafeTensor& tensor : list_tensors(file)) {
      if (keys.erase(tensor.key) > 0) {
        add_tensor(file, tensor, tracked, source);
      } else {
        source.notes.push_back(cat("left out ", quote(tensor.key), " of ", quote(file_name),
                                   ", where the index does not put it"));
      }
    }
    if (!keys.empty())
      throw DamagedError(
          cat(quote(file), " lacks ", quote(*keys.begin()), ", which the index puts there"));
  }
  return source;
}

}  // namespace relight::convert
