#include "tier/copy_writer.hpp"

#include <atomic>

#include "base/crc.hpp"
#include "base/host.hpp"
#include "base/text.hpp"
#include "state/json.hpp"
#include "store/directory.hpp"
#include "tier/inventory.hpp"
#include "tier/metadata_image.hpp"
#include "transfer/posix_mover.hpp"

namespace relight::detail {
namespace {

/// This host's files, by part.
using PartFiles = std::map<std::uint64_t, File>;

/// Takes each write to both hosts of its stripe.
class StripeWriter final : public Writer {
 public:
  StripeWriter(Group& group, const Hosts& hosts, const Spread& spread, const PartFiles& files)
      : Writer(group, /*forwards=*/hosts.count() > 1),
        hosts_(hosts),
        spread_(spread),
        files_(files),
        crcs_(spread.parts()) {}

  void write(std::uint64_t offset, std::string_view bytes) override {
    for_each_stripe({offset, offset + bytes.size()}, [&](std::uint64_t stripe, Range range) {
      const std::string_view own = bytes.substr(range.begin - offset, range.size());
      store(stripe, range.begin, own);
      if (stripe == 0 || range.begin >= spread_.stored(stripe - 1).end) return;
      store(stripe - 1, range.begin, own.substr(0, spread_.stored(stripe - 1).end - range.begin));
    });
  }

  /// By part, what this rank's writes add to its checksum.
  [[nodiscard]] std::vector<std::uint64_t> crcs() const { return {crcs_.begin(), crcs_.end()}; }

 private:
  /// Between the addresses of two stripes lies a gap, so that no two writes are joined across it.
  static constexpr std::uint64_t address_step = 2 * window_bytes;

  void store(std::uint64_t stripe, std::uint64_t offset, std::string_view bytes) {
    const std::uint64_t part = spread_.part_of(stripe);
    const std::uint64_t end = spread_.offset_in_part(stripe, offset) + bytes.size();
    crcs_[part] ^= sparse_crc(bytes, spread_.part_bytes(part) - end);
    const std::uint64_t address = (stripe * address_step) + (offset - (stripe * window_bytes));
    const auto store_on = [&](std::size_t host) {
      host == hosts_.own
          ? write_here(address, bytes)
          : forward(static_cast<int>(hosts_.mover(host, spread_.place_of(stripe))), address, bytes);
    };
    store_on(part);
    if (hosts_.partner_of(part) != part) store_on(hosts_.partner_of(part));
  }

  void write_here(std::uint64_t address, std::string_view bytes) const override {
    if (bytes.empty()) return;
    const std::uint64_t stripe = address / address_step;
    const std::uint64_t offset = (stripe * window_bytes) + (address % address_step);
    files_.at(spread_.part_of(stripe)).write_at(spread_.offset_in_part(stripe, offset), bytes);
  }

  const Hosts& hosts_;
  const Spread& spread_;
  const PartFiles& files_;
  std::vector<std::atomic<std::uint32_t>> crcs_;
};

class CopyDestination final : public Destination, public Medium {
 public:
  CopyDestination(const Hosts& hosts, Slots& slots, CopyLabel label)
      : hosts_(hosts), slots_(slots), label_(std::move(label)) {}

  ~CopyDestination() override {
    try {
      for (const std::uint64_t part : own_parts_) {
        if (hosts_.is_first) remove_file(unfinished_path(part));
      }
    } catch (const std::exception&) {
      return;  // the next copy removes them
    }
  }
  CopyDestination(const CopyDestination&) = delete;
  CopyDestination& operator=(const CopyDestination&) = delete;

  Medium& open(Group& group, const WritePlan& plan) override {
    group_ = &group;
    plan_ = &plan;
    label_ = CopyLabel::from_value(
        from_json(from_root(group, [&] { return to_json(label_.to_value()); })));
    spread_ = {plan.file_bytes(), hosts_.count(),
               static_cast<std::uint64_t>(group.size()) / hosts_.count()};
    for (std::uint64_t part = 0; part < spread_.parts(); ++part) {
      if (part == hosts_.own || hosts_.partner_of(part) == hosts_.own) own_parts_.push_back(part);
    }
    // All hosts make room before any takes it, since some may share a directory.
    on_first_ranks([&] { clear_host(hosts_.directory, slots_.whole); });
    on_first_ranks([&] { create_parts(); });
    on_all(group, [&] {
      for (const std::uint64_t part : own_parts_)
        files_.emplace(part, File(unfinished_path(part), O_WRONLY));
    });
    writer_ = std::make_unique<StripeWriter>(group, hosts_, spread_, files_);
    return *this;
  }

  [[nodiscard]] Group& group() const override { return *group_; }
  [[nodiscard]] Io io() const override { return Io::direct; }
  void move(Transfer& transfer) override {
    write_through(*group_, {Aggregators::all_ranks(*group_)}, *writer_, transfer);
  }

  void complete(const Phase& /*phase*/) override {}

  void commit(const CommitHooks& hooks) override {
    Outcome outcome;
    outcome.attempt([&] {
      if (!group_->is_root()) return;
      const auto blocks = std::make_shared<MetadataImage::Blocks>();
      const File image(hosts_.directory,
                       std::make_unique<MetadataImage>(spread_.file_bytes, blocks));
      FileBuilder::begin(image, plan_->layout());
      hooks.write_seal(image);
      for (const auto& [offset, bytes] : *blocks) writer_->write(offset, bytes);
      hooks.before();
    });
    writer_->flush(outcome);
    outcome.agree(*group_);
    std::vector<std::uint64_t> crcs = writer_->crcs();
    group_->all_reduce(crcs, Group::Reduction::bit_xor);
    on_first_ranks([&] {
      for (const auto& [part, file] : files_) {
        write_trailer(file, {label_, spread_, part, static_cast<std::uint32_t>(crcs[part])},
                      plan_->metadata());
        file.sync();
        store_of(file.path())->commit(file.path(), final_path(part));
      }
      if (group_->is_root()) hooks.after();
    });
    slots_.whole = label_.id;
  }

 private:
  void on_first_ranks(const std::function<void()>& work) const {
    on_all(*group_, [&] {
      try {
        if (hosts_.is_first) work();
      } catch (const IoError&) {
        rethrow_with(host_name());
      }
    });
  }

  void create_parts() {
    std::uint64_t bytes = 0;
    for (const std::uint64_t part : own_parts_) bytes += spread_.part_bytes(part);
    // A file system in memory may promise more than the job is allowed, and the kernel would then
    // kill a rank. So the two copies together get half of what is free.
    if (bytes > slots_.bytes && store_of(hosts_.directory)->is_memory(hosts_.directory)) {
      std::uint64_t held = 0;
      for (const FoundPart& part : list_parts(hosts_.directory, /*verify=*/false))
        held += part.header ? part.header->spread.part_bytes(part.header->part) : 0;
      const std::uint64_t room = (available_memory_bytes() + held) / 2;
      if (2 * bytes > room) {
        throw IoError(cat("two copies need ", format_bytes(2 * bytes), " in ",
                          quote(hosts_.directory), ", and half of the free memory is ",
                          format_bytes(room)));
      }
    }
    slots_.bytes = std::max(slots_.bytes, bytes);
    // Some sites clear a node's memory while its jobs run.
    store_of(hosts_.directory)->make_private_directory(hosts_.directory);
    for (const std::uint64_t part : own_parts_) {
      const File file(unfinished_path(part), O_WRONLY | O_CREAT | O_EXCL);
      static_cast<void>(file.preallocate(spread_.part_bytes(part)));
    }
  }

  [[nodiscard]] std::filesystem::path final_path(std::uint64_t part) const {
    return hosts_.directory / part_name(label_.id, part, hosts_.own);
  }
  [[nodiscard]] std::filesystem::path unfinished_path(std::uint64_t part) const {
    return TemporaryName::agreed(hosts_.directory, label_.id, cat('-', part, '-', hosts_.own));
  }

  const Hosts& hosts_;
  Slots& slots_;
  CopyLabel label_;
  Group* group_ = nullptr;
  const WritePlan* plan_ = nullptr;
  Spread spread_;
  std::vector<std::uint64_t> own_parts_;
  PartFiles files_;
  std::unique_ptr<StripeWriter> writer_;
};

}  // namespace

std::unique_ptr<Destination> copy_destination(const Hosts& hosts, Slots& slots, CopyLabel label) {
  return std::make_unique<CopyDestination>(hosts, slots, std::move(label));
}

}  // namespace relight::detail
