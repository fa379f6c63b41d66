#include "tier/copy_reader.hpp"

#include "base/text.hpp"
#include "base/wire.hpp"
#include "state/json.hpp"
#include "transfer/aggregation.hpp"

namespace relight::detail {
namespace {

/// Each window is read by a rank on a host that has it, and goes from there to all who want it.
class CopyMedium final : public Medium {
 public:
  CopyMedium(Group& group, const CopyReader& copy) : group_(group), copy_(copy) {}

  [[nodiscard]] Group& group() const override { return group_; }
  /// The mode in which no rank reads for itself.
  [[nodiscard]] Io io() const override { return Io::gather; }

  void move(Transfer& transfer) override {
    // A window is a stripe.
    const auto read_own = [&](const Window* own, char* bytes, Outcome& outcome) {
      if (own == nullptr) return;
      const Range range{own->parts.front().file_range.begin, own->parts.back().file_range.end};
      outcome.attempt([&] {
        copy_.part_with(own->number).read(own->number, range, bytes + (range.begin - own->start()));
      });
    };
    Aggregators readers = Aggregators::all_ranks(group_);
    readers.choose = [&](std::uint64_t stripe) {
      return static_cast<int>(copy_.reader_of(stripe));
    };
    const WindowPlan plan(group_, readers, transfer.regions(), transfer.pieces());
    move_aggregated(group_, plan, read_own, transfer);
  }

 private:
  Group& group_;
  const CopyReader& copy_;
};

}  // namespace

std::vector<FoundPart> gather_parts(Group& group, const Hosts& hosts) {
  Value::List own;
  on_all(group, [&] {
    if (!hosts.is_first) return;
    for (FoundPart& part : list_parts(hosts.directory, /*verify=*/false)) {
      part.host = hosts.own;
      own.push_back(part.to_value());
    }
  });
  std::vector<FoundPart> all;
  for (const std::string& text : group.gather(to_json(own))) {
    const Value parts = from_json(text);
    std::ranges::transform(parts.list(), std::back_inserter(all), &FoundPart::from_value);
  }
  return all;
}

CopyReader::CopyReader(Group& group, const Hosts& hosts, const Copy* copy)
    : group_(group), hosts_(hosts) {
  const Value plan = from_json(from_root(group, [&] {
    Value::List parts;
    for (const FoundPart& part : copy->parts)
      parts.emplace_back(Value::List{part.host, part.file_name});
    return to_json(Value::List{PartHeader{copy->label, copy->spread}.to_value(), std::move(parts)});
  }));
  const PartHeader header = PartHeader::from_value(plan.list()[0]);
  label_ = header.label;
  spread_ = header.spread;
  open_and_check(plan.list()[1].list());
}

void CopyReader::open_and_check(const Value::List& parts) {
  const auto self = static_cast<std::size_t>(group_.rank());
  // A part's checksum and what its stripes add to it cancel out.
  std::vector<std::uint64_t> left_over(parts.size());
  std::vector<std::uint64_t> failed(parts.size());
  for (const Value& part : parts) holders_.push_back(part.list()[0].as<std::size_t>());
  on_all(group_, [&] {
    Buffer buffer;
    for (std::uint64_t number = 0; number < parts.size(); ++number) {
      if (holders_[number] != hosts_.own) continue;
      try {
        const std::filesystem::path path = hosts_.directory / parts[number].list()[1].string();
        const Part& part = parts_.emplace(number, Part(path)).first->second;
        if (hosts_.is_first) left_over[number] = part.header().crc;
        for (std::uint64_t place = 0; place < spread_.stripes_in(number); ++place) {
          if (hosts_.mover(hosts_.own, place) != self) continue;
          left_over[number] ^=
              part.read_stripe(spread_.stripe_at(number, place), buffer.reserve(Spread::stride));
        }
      } catch (const Error&) {
        failed[number] = 1;
      }
    }
  });
  group_.all_reduce(left_over, Group::Reduction::bit_xor);
  group_.all_reduce(failed, Group::Reduction::max);
  for (std::size_t number = 0; number < parts.size(); ++number) {
    if (left_over[number] != 0 || failed[number] != 0) damaged_.push_back(number);
  }
}

std::filesystem::path CopyReader::path() const { return cat("local copy of step ", label_.step); }

std::size_t CopyReader::reader_of(std::uint64_t stripe) const {
  return hosts_.mover(holders_[spread_.part_of(stripe)], spread_.place_of(stripe));
}

const Part& CopyReader::part_with(std::uint64_t stripe) const {
  return parts_.at(spread_.part_of(stripe));
}

Elsewhere CopyReader::source() {
  Packer own;
  on_all(group_, [&] {
    if (parts_.empty()) return;
    for (const Range& whole : parts_.begin()->second.metadata()) {
      for_each_stripe(whole, [&](std::uint64_t stripe, Range range) {
        if (std::cmp_not_equal(reader_of(stripe), group_.rank())) return;
        std::string bytes(range.size(), '\0');
        part_with(stripe).read(stripe, range, bytes.data());
        own.put(range.begin).put(bytes);
      });
    }
  });
  const auto blocks = std::make_shared<MetadataImage::Blocks>();
  for (const std::string& message : group_.gather(own.bytes())) {
    for (Unpacker in(message); !in.done();) {
      const auto offset = in.get<std::uint64_t>();
      (*blocks)[offset] = in.get_text();
    }
  }
  return {[this, blocks] {
            return File(path(), std::make_unique<MetadataImage>(spread_.file_bytes, blocks));
          },
          [this](Group& ranks) { return std::make_unique<CopyMedium>(ranks, *this); }};
}

}  // namespace relight::detail
