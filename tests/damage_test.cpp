#include "format/file_reader.hpp"
#include "support/helpers.hpp"

namespace relight::testing {
namespace {

class Damage : public SoloTest {
 protected:
  Damage() {
    state.track("a", view(a)).track("b", view(b)).track("note", note);
    state.track("own", view(own), {.placement = Placement::per_rank()});
    save(solo, path, state);
  }

  std::string refusal() {
    return message_of<DamagedError>([&] { load(solo, path, state); });
  }

  /// Changes the metadata behind valid checksums.
  std::string refusal_after(const std::function<void(detail::Sections&)>& change) {
    const detail::FileReader file(path);
    detail::Sections sections = file.read_sections();
    change(sections);
    return message_of<DamagedError>([&] {
      detail::Contents::parse(path, file.seal().file_bytes, {sections.begin(), sections.end()});
    });
  }

  struct Row {
    std::string name;
    DType dtype;
    Shape shape;
    std::uint64_t offset;
    std::uint32_t crc;
  };
  using Rows = std::vector<Row>;

  std::string refusal_of_index(const std::function<void(Rows&)>& change) {
    return refusal_after([&](detail::Sections& sections) {
      detail::Index index;
      index.decode(sections["/index"], {});
      Rows rows;
      for (const auto& [name, dtype, shape, offset, crc] : index.rows())
        rows.push_back({std::string(name), dtype, shape, offset, crc});
      change(rows);
      detail::Packer out;
      for (const auto& [name, dtype, shape, offset, crc] : rows)
        detail::IndexRow{name, dtype, shape, offset, crc}.encode({}, out);
      sections["/index"] = out.take();
    });
  }

  Bytes a = random_bytes(300, 1);
  Bytes b = random_bytes(300, 2);
  Bytes own = random_bytes(300, 3);
  std::string note = "kept";
  State state;
};

TEST_F(Damage, AFlippedBitIsRefusedOrLiesInPadding) {
  const std::vector saved = {a, b, own};
  const Value generator = python_random().state();
  const std::uint64_t size = std::filesystem::file_size(path);
  int refused = 0;
  for (std::uint64_t offset = 0; offset < size; offset += offset < 100 ? 1 : 13) {
    const auto bit = static_cast<int>(offset % 8);
    flip_bit(path, offset, bit);
    try {
      load(solo, path, state);
      ASSERT_TRUE(std::vector({a, b, own}) == saved && note == "kept" &&
                  python_random().state() == generator)
          << "a wrong value after a flip at " << offset;
      ASSERT_GE(offset, 4096) << "the seal has no padding";
    } catch (const DamagedError&) {
      ++refused;
    }
    flip_bit(path, offset, bit);
  }
  EXPECT_GT(refused, 1500);
}

TEST_F(Damage, AnyOtherLength) {
  const std::uint64_t size = std::filesystem::file_size(path);
  for (const std::uint64_t length : {size + 1, size - 1, size / 2, 4096UL, 100UL, 0UL}) {
    std::filesystem::resize_file(path, length);
    EXPECT_THAT(refusal(), HasSubstr(std::to_string(length) + " bytes"));
  }
}

TEST_F(Damage, AFileOfAnotherKind) {
  for (const std::size_t length : {10'000UL, 100UL}) {
    write_file(path, std::string(length, 'x'));
    EXPECT_THAT(refusal(), AllOf(HasSubstr("no Relight seal"), HasSubstr("relight.convert")));
  }
}

TEST_F(Damage, MetadataThatContradictsItself) {
  EXPECT_THAT(refusal_of_index([](Rows& rows) { rows[0].offset = UINT64_MAX - 5; }),
              HasSubstr("outside the file"));
  EXPECT_THAT(refusal_of_index([](Rows& rows) { rows[1].offset = rows[0].offset + 1; }),
              HasSubstr("the same bytes"));
  EXPECT_THAT(refusal_of_index([](Rows& rows) { rows[1].name = "a"; }), HasSubstr("there twice"));
  EXPECT_THAT(refusal_of_index([](Rows& rows) { rows[1].name = "\x1b"; }),
              HasSubstr("'\\x1b' is malformed"));
  EXPECT_THAT(refusal_of_index([](Rows& rows) { rows[0].shape = {-1}; }), HasSubstr("negative"));
  EXPECT_THAT(refusal_after([](auto& sections) { sections["/index"].pop_back(); }),
              HasSubstr("cut short"));

  EXPECT_THAT(refusal_after([](auto& sections) { sections["/ranks/rows"] = ""; }),
              HasSubstr("world size"));
  EXPECT_THAT(refusal_after([](auto& sections) { sections["/meta/values"] = "[]"; }),
              HasSubstr("expected a map"));
  EXPECT_THAT(refusal_after([](auto& sections) { sections.erase("/meta/entries"); }),
              HasSubstr("is missing"));
}

TEST_F(Damage, AnUnknownTypeBehindAValidChecksumIsNone) {
  const detail::FileReader file(path);
  detail::Sections sections = file.read_sections();
  sections["/index"][1] = 'x';
  EXPECT_THAT(message_of<IncompatibleError>([&] {
                detail::Contents::parse(path, file.seal().file_bytes,
                                        {sections.begin(), sections.end()});
              }),
              HasSubstr("use a newer release"));
}

}  // namespace
}  // namespace relight::testing
