#include "format/seal.hpp"

#include "base/crc.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"

namespace relight::detail {
namespace {

// The magic, the version and the seal's own CRC keep their places in every format version, so
// that a newer file is never taken for a damaged one.
constexpr std::string_view magic = "RELIGHT\n";
constexpr std::size_t crc_offset = seal_bytes - sizeof(std::uint32_t);

}  // namespace

std::string Seal::encode() const {
  Packer out;
  out.put_padded(magic, magic.size()).put(format_version).put(file_bytes);
  for (const Extent& extent : {extent_list, summary}) {
    out.put(extent.offset).put(extent.size).put(extent.crc);
  }
  out.put_padded("", crc_offset - out.bytes().size());
  return out.put(crc32(out.bytes())).take();
}

Seal Seal::decode(std::string_view bytes) {
  if (!magic.starts_with(bytes.substr(0, magic.size()))) {
    throw DamagedError(
        "it has no Relight seal; if it is of another format, make a checkpoint of it with `relight "
        "import` or relight.convert");
  }
  if (bytes.size() < seal_bytes) throw DamagedError(cat("it has only ", bytes.size(), " bytes"));
  Unpacker in(bytes.substr(magic.size()));
  if (Unpacker(bytes.substr(crc_offset)).get<std::uint32_t>() !=
      crc32(bytes.substr(0, crc_offset))) {
    throw DamagedError("the seal does not match its checksum");
  }
  const auto version = in.get<std::uint32_t>();
  if (version < plain_format_version || version > newest_format_version) {
    throw IncompatibleError(cat("it has format version ", version,
                                ", and this Relight reads up to ", newest_format_version,
                                "; use a newer release"));
  }
  Seal seal{.file_bytes = in.get<std::uint64_t>(), .format_version = version};
  for (Extent* extent : {&seal.extent_list, &seal.summary}) {
    *extent = {in.get<std::uint64_t>(), in.get<std::uint64_t>(), in.get<std::uint32_t>()};
  }
  return seal;
}

}  // namespace relight::detail
