// libFuzzer's targets. RELIGHT_FUZZ names one; scripts/fuzz runs them. An Error is a right answer.
#include <fcntl.h>
#include <sys/mman.h>

#include "base/crc.hpp"
#include "base/host.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "catalog/catalog.hpp"
#include "convert/safetensors.hpp"
#include "format/file_reader.hpp"
#include "relight/relight.hpp"
#include "run/config_text.hpp"
#include "state/json.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::testing {
namespace {

using namespace detail;

void expect(bool holds) {
  if (!holds) std::abort();
}

/// The parts of an input lie between these marks.
std::vector<std::string> split_input(std::string_view input) {
  constexpr std::string_view mark = "\n--\n";
  std::vector<std::string> parts;
  for (std::size_t end = 0; end != std::string_view::npos;
       input.remove_prefix(std::min(input.size(), end + mark.size()))) {
    end = input.find(mark);
    parts.emplace_back(input.substr(0, end));
  }
  return parts;
}

std::filesystem::path in_memory(std::string_view bytes) {
  static const std::filesystem::path path = cat("/proc/self/fd/", ::memfd_create("fuzz", 0));
  File(path, O_WRONLY | O_TRUNC).write_at(0, bytes);
  return path;
}

/// Takes whatever the file has below it.
struct Anything final : Stateful {
  void declare(const Entry& entry) override {
    for (const std::string& key : entry.stored_keys()) {
      if (const auto stored = entry[key].stored()) {
        entry[key].track(allocate_tensor(stored->dtype, stored->shape));
      } else {
        static_cast<void>(entry[key].exchange({}));
      }
    }
  }
};

void load_all_of(const std::filesystem::path& path) {
  try {
    static_cast<void>(Checkpoint::read(path));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a bare load ignores the run's record
  }
  Anything model;
  Sampler sampler(Communicator::solo(), {.size = 10, .global_batch = 3});
  NumpyPcg64 pcg;
  State state;
  state.track("model", model).track("sampler", sampler).track("pcg", pcg);
  load(Communicator::solo(), path, state, {.world = Match::lenient, .keys = Match::lenient});
  sampler.next();
  python_random().gauss();
}

/// The seal's fields and the extents that it points at, with the seal's own checksums mended.
void fuzz_seal(std::string_view input) {
  constexpr std::size_t field_bytes = 60;
  std::string file(input.substr(0, field_bytes));
  file.resize(seal_bytes - sizeof(std::uint32_t));
  file += Packer().put(crc32(file)).bytes();
  Seal seal = Seal::decode(file);
  file += input.substr(std::min(input.size(), field_bytes));
  if (seal.file_bytes == 0) seal.file_bytes = file.size();
  for (Extent* extent : {&seal.extent_list, &seal.summary}) {
    if (extent->ends_by(file.size()))
      extent->crc = crc32(std::string_view(file).substr(extent->offset, extent->size));
  }
  load_all_of(in_memory(file.replace(0, seal_bytes, seal.encode())));
}

/// The index and every other section, behind valid checksums, through a whole load.
void fuzz_index(std::string_view input) {
  const std::array names = {dataset::index, dataset::summary, dataset::values, dataset::entries};
  std::vector<std::string> parts = split_input(input);
  parts.resize(names.size() + 3);
  // The tensors are zeros, whose checksums the fuzzer can keep.
  std::string file(seal_bytes + 1024, '\0');
  const auto append = [&](const std::string& bytes) {
    const Extent extent{file.size(), bytes.size(), crc32(bytes)};
    file += bytes;
    return extent;
  };
  Value::Map sections;
  const auto add_section = [&](const char* name, const std::string& bytes) {
    const Extent extent = append(bytes);
    sections[name] = Value::List{extent.offset, extent.size, extent.crc};
    return extent;
  };
  Seal seal;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const Extent extent = add_section(names.at(i), parts[i]);
    if (i == 1) seal.summary = extent;
  }
  const RankRow row{append(parts[names.size()]), append(parts[names.size() + 1])};
  add_section(dataset::rank_rows, encode_rank_rows({&row, 1}) + parts.back());
  seal.extent_list = append(to_json(Value::Map{{"hdf5", Value::List()},
                                               {"sections", sections},
                                               {"index_name_bytes", 12},
                                               {"index_dimensions", 2},
                                               {"rank_documents_offset", 0},
                                               {"rank_tensors_offset", 0}}));
  seal.file_bytes = file.size();
  load_all_of(in_memory(file.replace(0, seal_bytes, seal.encode())));
}

void fuzz_values(std::string_view input) {
  const Value value = from_json(input);
  expect(printable(abbreviate(value)) == abbreviate(value));
  check_nesting(value);
  try {
    expect(from_json(to_json(value)) == value);
  } catch (const Error&) {
    std::abort();
  }
}

void fuzz_safetensors(std::string_view input) {
  Unpacker in(input);
  const auto data_bytes = in.get<std::uint8_t>();
  const auto tensors = convert::parse_safetensors_header(input.substr(1), data_bytes);
  for (const convert::SafeTensor& tensor : tensors)
    expect(Extent{tensor.offset, byte_count(tensor.dtype, tensor.shape)}.ends_by(data_bytes));
  const std::string header = convert::encode_safetensors_header(tensors);
  expect(convert::parse_safetensors_header(header.substr(8), data_bytes).size() == tensors.size());
}

void fuzz_overrides(std::string_view input) {
  const std::vector<std::string> parts = split_input(input);
  Config config{from_plain_json(to_strict_json(parts.front()))};
  for (const std::string& assignment : std::span(parts).subspan(1)) config.set(assignment);
  to_json(config.values);
}

}  // namespace
}  // namespace relight::testing

// NOLINTNEXTLINE(readability-identifier-naming, misc-use-internal-linkage)
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  using namespace relight::testing;
  static const auto target = std::map<std::string, void (*)(std::string_view)>{
      {"seal", fuzz_seal},
      {"index", fuzz_index},
      {"values", fuzz_values},
      {"safetensors", fuzz_safetensors},
      {"overrides",
       fuzz_overrides}}.at(relight::detail::environment_variable("RELIGHT_FUZZ"));
  try {
    target({bytes, size});
  } catch (const relight::CallbackError&) {
    throw;  // something that is no Error was thrown inside a load
  } catch (const relight::Error& error) {
    expect(relight::detail::printable(error.what()) == error.what());
  }
  return 0;
}
