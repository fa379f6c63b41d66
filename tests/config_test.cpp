#include "support/job.hpp"

namespace relight::testing {
namespace {

constexpr std::string_view clean = R"({
  "$schema": "a//b #c",
  "model": {"type": "gpt", "name": "é \" ,}", "layers": 2},
  "optim": {"lr": 0.1, "betas": [0.9, 0.99], "nesterov": false, "clip": null},
  "hooks": [{"type": "Logger", "every": 1}, {"type": "Evaluator", "every": 100}],
  "a.b": {"c": 1}
})";

class Configs : public RunTest {
 protected:
  [[nodiscard]] Config read(std::string_view bytes, const Names& overrides = {}) const {
    write_file(file, std::string(bytes));
    return Config::read(file, overrides);
  }

  [[nodiscard]] std::string refusal(std::string_view bytes, const Names& overrides = {}) const {
    return message_of<UsageError>([&] { static_cast<void>(read(bytes, overrides)); });
  }

  std::filesystem::path file = directory / "my config.json";
};

std::string replaced(std::string_view original, std::string_view from, std::string_view to) {
  std::string text(original);
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

TEST_F(Configs, TakeTheInfinitiesAndTheNanThatPythonWrites) {
  const Config config =
      read(R"({"a": [Infinity, -Infinity, NaN], "b": "NaN Infinity", "c": 1.5})", {"c=Infinity"});
  EXPECT_EQ(config.at("a.0").real(), INFINITY);
  EXPECT_EQ(config.at("a.1").real(), -INFINITY);
  EXPECT_TRUE(std::isnan(config.at("a.2").real()));
  EXPECT_EQ(config.at("b").string(), "NaN Infinity");
  EXPECT_EQ(config.at("c").real(), INFINITY);
}

TEST_F(Configs, AsPeopleSaveThemReadLikeACleanOne) {
  const Value expected = read(clean).values;
  EXPECT_EQ(expected.at("$schema"), Value("a//b #c"));
  std::string little = "\xff\xfe";
  std::string big;
  for (const char latin1 : replaced(clean, "é", "\xe9")) {
    little += {latin1, '\0'};
    big += {'\0', latin1};
  }
  for (const std::string& variant :
       {"\xef\xbb\xbf" + replaced(clean, "\n", "\r\n"), replaced(clean, "\n", " // it's \"so\"\r"),
        replaced(clean, "\n", " # note\n/* two\nlines */"),
        replaced(replaced(clean, "99]", "99,]"), "\n}", ", // last\n}"), little, big}) {
    EXPECT_EQ(read(variant).values, expected) << variant;
  }
}

TEST_F(Configs, MistakesNameTheFileAndThePlace) {
  EXPECT_THAT(refusal("/* one\ntwo */ {\n\"a\": 1 \"b\"}"),
              AllOf(HasSubstr("my config.json"), HasSubstr("line 3")));
  EXPECT_THAT(refusal(R"({"a": {"b": 1, "b": 2}})"), HasSubstr("'b' is given twice"));
  EXPECT_THAT(refusal("[1]"), HasSubstr("JSON object"));
  EXPECT_THAT(refusal(""), HasSubstr("it is empty"));
  EXPECT_THAT(refusal("{} /* open"), HasSubstr("never closed"));
  EXPECT_THAT(refusal(std::string(100'000, '[')), HasSubstr("nested deeper"));
  EXPECT_THAT(message_of<IoError>([&] { Config::read(directory / "absent.json"); }),
              HasSubstr("absent.json"));
}

TEST_F(Configs, OverridesGoByPathAndTakeTheKindOfWhatIsThere) {
  const auto after = [&](const std::string& assignment) {
    return read(clean, {assignment}).at(assignment.substr(0, assignment.find('=')));
  };
  EXPECT_EQ(after("optim.lr=3e-4"), Value(3e-4));
  EXPECT_EQ(after("optim.lr=1"), Value(1.0));
  EXPECT_EQ(after("optim.lr=.5"), Value(0.5));
  EXPECT_EQ(after("model.layers=1e3"), Value(1000));
  EXPECT_EQ(after("model.layers=0.9"), Value(0.9));
  EXPECT_EQ(after("model.name=007"), Value("007"));
  EXPECT_EQ(after("model.name=a=b c"), Value("a=b c"));
  EXPECT_EQ(after("optim.nesterov=True"), Value(true));
  EXPECT_EQ(after("optim.clip=2"), Value(2));
  EXPECT_EQ(after("optim.betas=[0.5, 0.6]"), Value(Value::List{0.5, 0.6}));
  EXPECT_EQ(after("optim.betas.1=0.95"), Value(0.95));
  EXPECT_EQ(after("a.b.c=2"), Value(2));
  const Config config = read(clean, {"hooks.Evaluator.every=500"});
  EXPECT_EQ(config.at("hooks.1.every"), Value(500));
  EXPECT_EQ(config.at("hooks.0.every"), Value(1));

  EXPECT_THAT(refusal(clean, {"optim.rl=1"}),
              HasSubstr("no 'optim.rl': 'optim' has betas, clip, lr, nesterov"));
  EXPECT_THAT(refusal(clean, {"hooks.Saver.every=1"}), HasSubstr("Evaluator"));
  EXPECT_THAT(refusal(clean, {"optim.lr.x=1"}), HasSubstr("nothing below it"));
  EXPECT_THAT(refusal(clean, {"optim.lr=fast"}), HasSubstr("'fast' is not of the kind of 0.1"));
  EXPECT_THAT(refusal(clean, {"optim.lr=0,001"}), HasSubstr("not of the kind"));
  EXPECT_THAT(refusal(clean, {"optim.lr"}), HasSubstr("path=value"));
  EXPECT_THAT(refusal(replaced(clean, "Logger", "Evaluator"), {"hooks.Evaluator.every=1"}),
              HasSubstr("matches 2 places"));
}

TEST_F(Configs, AreInTheDirectoryAndAResumeSaysWhatChanged) {
  options.config = read(clean, {"optim.lr=0.2"});
  train_to(1);
  EXPECT_EQ(Config::read(directory / "config.json").values, options.config.values);
  EXPECT_THAT(Job(directory, options).run.resume().changed_config, IsEmpty());

  options.config = read(replaced(clean, "\"clip\"", "\"decay\""), {"hooks.Evaluator.every=5"});
  EXPECT_THAT(Job(directory, options).run.resume().changed_config,
              ElementsAre("hooks.1.every", "optim.clip", "optim.decay", "optim.lr"));
  EXPECT_THAT(warnings.lines, ElementsAre(HasSubstr("the config has changed")));

  const std::string own = "// mine\n" + std::string(clean);
  write_file(directory / "config.json", own);
  options.config = Config::read(directory / "config.json");
  train_to(2);
  EXPECT_EQ(read_file(directory / "config.json"), own);
}

}  // namespace
}  // namespace relight::testing
