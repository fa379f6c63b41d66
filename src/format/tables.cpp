#include "format/tables.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "state/box.hpp"
#include "state/dtype.hpp"
#include "state/json.hpp"
#include "state/limits.hpp"

namespace relight::detail {

void check_document_size(std::string_view what, std::uint64_t bytes) {
  if (bytes <= longest_document_bytes) return;
  throw UsageError(cat(what, " would take ", format_bytes(bytes), " as JSON, and the limit is ",
                       format_bytes(longest_document_bytes), "; keep large data in tensors"));
}

std::string encode_rank_rows(std::span<const RankRow> rows) {
  Packer out;
  for (const RankRow& row : rows) {
    for (const Extent& part : {row.document, row.tensors}) {
      out.put(part.offset).put(part.size).put(part.crc);
    }
  }
  return out.take();
}

std::vector<RankRow> decode_rank_rows(std::string_view bytes) {
  std::vector<RankRow> rows;
  for (Unpacker in(bytes); !in.done();) {
    RankRow& row = rows.emplace_back();
    for (Extent* part : {&row.document, &row.tensors}) {
      *part = {in.get<std::uint64_t>(), in.get<std::uint64_t>(), in.get<std::uint32_t>()};
    }
    if (row.document.size > RankDocument::most_bytes)
      throw NewerContent("a rank's document is longer than the limit");
  }
  return rows;
}

std::string RankDocument::encode() const {
  Value::List records;
  for (const auto& [name, tensor] : tensors) {
    records.emplace_back(Value::Map{{"name", name},
                                    {"type", name_of(tensor.dtype)},
                                    {"shape", Value::of(tensor.shape)},
                                    {"origin", Value::of(tensor.origin)},
                                    {"offset", tensor.offset}});
  }
  constexpr std::string_view what = "this rank's own values";
  const Document document = Document::of(values, what);
  std::string encoded =
      R"({"tensors":)" + to_json(std::move(records)) + R"(,"values":)" + document.json + '}';
  check_document_size(what, encoded.size());
  if (!document.bulk.empty()) encoded.append(1, '\0').append(document.bulk);
  return encoded;
}

RankDocument RankDocument::decode(std::string_view encoded, const RankRow& row) {
  const std::string_view json = encoded.substr(0, encoded.find('\0'));
  if (json.size() > longest_document_bytes)
    throw NewerContent("a rank's document is longer than the limit");
  Value parsed = from_json(json, encoded.substr(std::min(json.size() + 1, encoded.size())));
  RankDocument document{std::move(parsed.map()["values"].map())};
  for (const Value& record : parsed.at("tensors").list()) {
    const std::string& name = record.at("name").string();
    RankTensor tensor{parse_dtype(record.at("type").string()), record.at("shape").as<Shape>(),
                      record.at("origin").as<Shape>(), record.at("offset").as<std::uint64_t>()};
    check_shape(tensor.shape);
    if (!Extent{tensor.offset, byte_count(tensor.dtype, tensor.shape)}.ends_by(row.tensors.size)) {
      throw DamagedError(cat(quote(name), " lies outside its rank's row"));
    }
    document.tensors.emplace(name, std::move(tensor));
  }
  return document;
}

Value EntryLists::to_value() const {
  return Value::Map{{"per_rank", Value::of(per_rank)},
                    {"generators", Value::of(generators)},
                    {"differing", Value::of(differing)}};
}

EntryLists EntryLists::from_value(const Value& value) {
  using Names = std::vector<std::string>;
  return {value.at("per_rank").as<Names>(), value.at("generators").as<Names>(),
          value.at("differing").as<Names>()};
}

}  // namespace relight::detail
