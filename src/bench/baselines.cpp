#include "bench/baselines.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <future>

#include "base/crc.hpp"
#include "base/failure.hpp"
#include "base/subprocess.hpp"
#include "base/text.hpp"
#include "format/hdf5.hpp"
#include "state/json.hpp"
#include "state/tensor_bytes.hpp"
#include "store/file.hpp"

namespace relight::bench {
namespace {

using namespace detail;

constexpr std::uint64_t block_bytes = 4 << 20;
/// Requests in flight, for each rank.
constexpr int queue_depth = 8;

void with_deep_queue(std::uint64_t bytes, const std::function<void(Range)>& move) {
  std::atomic<std::uint64_t> next = 0;
  std::vector<std::future<void>> threads(queue_depth);
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      for (std::uint64_t at = 0; (at = next.fetch_add(block_bytes)) < bytes;)
        move({at, std::min(at + block_bytes, bytes)});
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

File open_for_writing(const FlatShare& share, int flags) {
  File file(share.path, O_WRONLY | flags);
  // Only for speed, so a file system that cannot do it goes without.
  ::fallocate(file.descriptor(), 0, static_cast<off_t>(share.offset),
              static_cast<off_t>(share.memory.size()));
  return file;
}

}  // namespace

void FlatShare::write_buffered() const {
  const File file = open_for_writing(*this, 0);
  for_each_block({0, memory.size()}, block_bytes, [&](Range block) {
    file.write_at(offset + block.begin, {&memory[block.begin], block.size()});
    file.start_writeback(offset + block.begin, block.size());
  });
  file.sync();
}

void FlatShare::write_direct() const {
  const File file = open_for_writing(*this, O_DIRECT);
  with_deep_queue(memory.size(), [&](Range block) {
    file.write_at(offset + block.begin, {&memory[block.begin], block.size()});
  });
  file.sync();
}

void FlatShare::read_buffered(bool with_crc) const {
  const File file(path, O_RDONLY);
  std::uint32_t crc = 0;
  for_each_block({0, memory.size()}, 512 << 10, [&](Range block) {
    file.read_at(offset + block.begin, &memory[block.begin], block.size());
    if (with_crc) crc = crc32({&memory[block.begin], block.size()}, crc);
  });
}

void FlatShare::read_direct() const {
  const File file(path, O_RDONLY | O_DIRECT);
  with_deep_queue(memory.size(), [&](Range block) {
    file.read_at(offset + block.begin, &memory[block.begin], block.size());
  });
}

bool allows_direct_io(const std::filesystem::path& file) {
  const int descriptor = ::open(file.c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC);
  return descriptor >= 0 && ::close(descriptor) == 0;
}

std::optional<double> time_fio(const std::filesystem::path& file, std::uint64_t bytes, int ranks,
                               bool writing) {
  // To fio, a colon separates two files.
  std::string name;
  for (const char letter : file.native()) name += letter == ':' ? "\\:" : std::string(1, letter);
  const std::uint64_t rounded = bytes + (-bytes % block_bytes);
  const char* direction = writing ? "write" : "read";
  const auto output =
      output_of({"fio", "--name=ceiling", "--filename=" + name, cat("--rw=", direction),
                 cat("--size=", rounded), cat("--bs=", block_bytes), "--direct=1",
                 "--ioengine=libaio", cat("--iodepth=", std::min(queue_depth * ranks, 64)),
                 "--end_fsync=1", "--output-format=json"},
                std::chrono::hours(1));
  if (!output) return std::nullopt;
  const Value report = from_plain_json(output->substr(std::min(output->find('{'), output->size())));
  const double milliseconds = report.at("jobs").list().at(0).at(direction).at("runtime").real();
  return std::max(milliseconds, 1.0) / 1e3 * static_cast<double>(bytes) /
         static_cast<double>(rounded);
}

void save_with_plain_hdf5(MPI_Comm comm, const std::filesystem::path& path,
                          const RandomState& state, bool collective) {
  using h5::check;
  using h5::Handle;
  const Handle access = h5::property_list(H5P_FILE_ACCESS);
  check(H5Pset_fapl_mpio(access, comm, MPI_INFO_NULL), "use MPI-IO");
  const Handle transfer = h5::property_list(H5P_DATASET_XFER);
  check(H5Pset_dxpl_mpio(transfer, collective ? H5FD_MPIO_COLLECTIVE : H5FD_MPIO_INDEPENDENT),
        "choose the transfer");
  Handle file(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access), H5Fclose,
              "create a file");
  for (std::size_t i = 0; i < state.specs().size(); ++i) {
    const TensorSpec& spec = state.specs()[i];
    const Shard& shard = state.shards()[i];
    const Handle type = h5::element_type(spec.dtype);
    const Handle space = h5::dataspace(spec.shape);
    const Handle dataset(
        H5Dcreate2(file, spec.name.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT),
        H5Dclose, "create a dataset");
    const std::vector<hsize_t> start(shard.offset.begin(), shard.offset.end());
    const std::vector<hsize_t> count(shard.tensor.shape.begin(), shard.tensor.shape.end());
    // A scalar has no hyperslabs, and is selected already.
    if (!spec.shape.empty()) {
      check(
          H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr),
          "select a shard");
    }
    check(H5Dwrite(dataset, type, h5::dataspace(shard.tensor.shape), space, transfer,
                   shard.tensor.data),
          "write a dataset");
  }
  file.close();
  File(path, O_WRONLY).sync();
}

}  // namespace relight::bench
