// The limits of docs/format.md, from both sides.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/crc.hpp"
#include "base/memory.hpp"
#include "base/text.hpp"
#include "format/file_reader.hpp"
#include "state/json.hpp"
#include "state/limits.hpp"
#include "support/job.hpp"

namespace relight::testing {
namespace {

using namespace detail;

class Limits : public SoloTest {
 protected:
  std::string refusal_to_save(const std::function<void(const Entry&)>& declare) {
    Declares object(declare);
    const std::string message =
        message_of<UsageError>([&] { save(solo, path, State().track("x", object)); });
    EXPECT_THAT(files_in(directory), IsEmpty());
    return message;
  }

  /// A sparse file of 100 GB behind a valid seal, and its refusal with little memory to spare.
  template <class Expected>
  std::string refusal_to_load(const std::string& extent_list, std::uint64_t claimed_bytes = 0) {
    const Seal seal{std::uint64_t{100} << 30,
                    {seal_bytes, std::max(claimed_bytes, extent_list.size()), crc32(extent_list)}};
    write_file(path, seal.encode() + extent_list);
    std::filesystem::resize_file(path, seal.file_bytes);
    rlimit before{};
    ::getrlimit(RLIMIT_AS, &before);
    const rlimit capped{(number_in_table("/proc/self/status", "VmSize:") << 10) + (100 << 20),
                        before.rlim_max};
    ::setrlimit(RLIMIT_AS, &capped);
    State state;
    const std::string message = message_of<Expected>([&] { load(solo, path, state); });
    ::setrlimit(RLIMIT_AS, &before);
    return message;
  }
};

TEST_F(Limits, ASaveTakesWhatLiesAtThem) {
  Value nested;
  for (int depth = 0; depth < deepest_value; ++depth) nested = Value::List{nested};
  const Value saved = nested;
  State state;
  state.track(std::string(longest_name_bytes, 'n'), nested, {.placement = Placement::per_rank()});
  save(solo, path, state);
  nested = {};
  load(solo, path, state);
  EXPECT_TRUE(nested == saved);
}

TEST_F(Limits, ASaveRefusesWhatLiesPastThem) {
  const auto store = [](const Entry& entry, Value value) {
    static_cast<void>(entry.exchange(std::move(value)));
  };
  EXPECT_THAT(refusal_to_save([&](const Entry& entry) {
                store(entry[std::string(longest_name_bytes, 'n')], 1);
              }),
              HasSubstr("longer than 4096"));
  EXPECT_THAT(refusal_to_save([&](const Entry& entry) {
                for (std::int64_t i = 0;; ++i) store(entry[std::to_string(i)], i);
              }),
              HasSubstr("at most 1000000 entries"));
  for (const Placement& placement : {Placement::replicated(), Placement::per_rank()}) {
    EXPECT_THAT(refusal_to_save([&](const Entry& entry) {
                  store(entry.with(placement), std::string(longest_document_bytes, 'x'));
                }),
                HasSubstr("keep large data in tensors"));
  }
  EXPECT_THAT(refusal_to_save([&](const Entry& entry) {
                store(entry["blob"], Value::Bytes(most_bulk_bytes + 1));
              }),
              HasSubstr("x/blob: it would take"));
  // The index's rows are as wide as the longest name.
  Bytes bytes(600'000);
  EXPECT_THAT(refusal_to_save([&](const Entry& entry) {
                for (std::size_t i = 0; i < bytes.size(); ++i)
                  entry[i == 0 ? std::string(4000, 'n') : std::to_string(i)].track(
                      view(std::span(&bytes[i], 1)));
              }),
              HasSubstr("of metadata, and the limit is"));
}

TEST_F(Limits, ALoadRefusesAFilePastThemBeforeItTakesTheMemory) {
  EXPECT_THAT(refusal_to_load<IncompatibleError>("", std::uint64_t{50} << 30),
              HasSubstr("longer than the limit"));
  EXPECT_THAT(refusal_to_load<IncompatibleError>(
                  R"({"hdf5": [], "sections": {"/meta/values": [0, 300000000, 0]}})"),
              HasSubstr("/meta/values is longer than the limit"));
  EXPECT_THAT(refusal_to_load<IncompatibleError>(
                  R"({"hdf5": [[0, 2000000000, 0], [0, 2000000000, 0]], "sections": {}})"),
              HasSubstr("more metadata than the limit"));
  EXPECT_THAT(refusal_to_load<DamagedError>(std::string(20 << 20, '[')),
              HasSubstr("nested deeper"));
  const IndexWidths narrow;
  EXPECT_THAT(message_of<IncompatibleError>(
                  [&] { Index().reserve((most_entries + 1) * narrow.row_bytes(), narrow); }),
              HasSubstr("than the limits"));
}

TEST_F(RunTest, FilesAndDirectoriesRespectTheUmask) {
  using std::filesystem::perms;
  options.recovery.every.steps = 1;
  options.save_every.steps = 2;
  options.keep.metric = "loss";
  options.config.values = Value::Map{{"a", 1}};
  for (const mode_t mask : {0002, 0077}) {
    const std::filesystem::path run = directory / std::to_string(mask) / "Zoë's \"run\": 1";
    const mode_t before = ::umask(mask);
    {
      Job job(run, options);
      job.train_with({3, 2, 1});
      job.run.finish();
    }
    ::umask(before);
    int seen = 0;
    for (const auto& item : std::filesystem::recursive_directory_iterator(run.parent_path())) {
      EXPECT_EQ(item.status().permissions() & perms::all,
                static_cast<perms>((item.is_directory() ? 0777 : 0666) & ~mask))
          << item;
      ++seen;
    }
    EXPECT_GE(seen, 12);
  }
}

TEST_F(RunTest, ALinkAmongTheControlFilesIsNotWrittenThrough) {
  write_file(directory / "precious", "mine");
  for (const char* name : {"lock", "events.jsonl"}) {
    const std::filesystem::path run = directory / cat("run with ", name);
    std::filesystem::create_directory(run);
    std::filesystem::create_symlink(directory / "precious", run / name);
    EXPECT_THAT(message_of<IoError>([&] { Job(run, options).run.resume(); }), HasSubstr(name));
  }
  EXPECT_EQ(read_file(directory / "precious"), "mine");
}

}  // namespace
}  // namespace relight::testing
