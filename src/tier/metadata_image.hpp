#pragma once

#include <map>
#include <memory>

#include "base/text.hpp"
#include "store/store.hpp"

namespace relight::detail {

/// The few bytes of a file that rank 0 writes or reads by itself, held in its memory. The rest of
/// the file reads as zeros.
class MetadataImage final : public OpenFile {
 public:
  /// By offset. None overlaps another.
  using Blocks = std::map<std::uint64_t, std::string>;

  MetadataImage(std::uint64_t file_bytes, std::shared_ptr<Blocks> blocks)
      : file_bytes_(file_bytes), blocks_(std::move(blocks)) {}

  void read_at(std::uint64_t offset, char* out, std::uint64_t size) const override {
    if (offset > file_bytes_ || size > file_bytes_ - offset)
      throw DamagedError("the file ends too soon");
    std::fill_n(out, size, '\0');
    auto block = blocks_->upper_bound(offset);
    if (block != blocks_->begin()) --block;
    for (; block != blocks_->end() && block->first < offset + size; ++block) {
      const std::uint64_t begin = std::max(offset, block->first);
      const std::uint64_t end = std::min(offset + size, block->first + block->second.size());
      if (begin < end)
        block->second.copy(out + (begin - offset), end - begin, begin - block->first);
    }
  }
  void write_at(std::uint64_t offset, std::string_view bytes) override {
    if (!bytes.empty()) (*blocks_)[offset] = bytes;
  }
  [[nodiscard]] std::string read_all() const override {
    std::string bytes(file_bytes_, '\0');
    read_at(0, bytes.data(), file_bytes_);
    return bytes;
  }
  bool preallocate(std::uint64_t size) override {
    truncate(size);
    return false;
  }
  void truncate(std::uint64_t size) override { file_bytes_ = size; }
  [[nodiscard]] std::uint64_t size() const override { return file_bytes_; }
  void sync() override {}
  void close() override {}
  Lock try_lock() override { return Lock::unsupported; }
  [[nodiscard]] std::unique_ptr<OpenFile> duplicate(int /*least_descriptor*/) const override {
    return std::make_unique<MetadataImage>(file_bytes_, blocks_);
  }

 private:
  std::uint64_t file_bytes_;
  std::shared_ptr<Blocks> blocks_;
};

}  // namespace relight::detail
