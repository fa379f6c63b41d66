#include "state/secrets.hpp"

#include "state/json.hpp"
#include "support/job.hpp"

namespace relight::testing {
namespace {

std::string cleaned(const Names& words) {
  std::string line;
  for (const std::string& word : detail::without_secrets(words)) line += word + " ";
  return line;
}

TEST(Secrets, LeaveTheCommandLine) {
  const std::string long_run(24, 'Q');
  const std::vector<Names> lines = {{"--hf_token", "QQQ"},
                                    {"--api-key=QQQ"},
                                    {"--hf-token-read", "QQQ"},
                                    {"--api-keys", "QQQ", "QQQ"},
                                    {"--user", "me:QQQ"},
                                    {"--wandbApiKey", "QQQ"},
                                    {"-password", "QQQ Q"},
                                    {"db.password=a b&QQQ"},
                                    {"AWS_SECRET_ACCESS_KEY=QQQ"},
                                    {"--data", "s3://user:QQQ@bucket/a"},
                                    {"--data=https://QQQ@host/a"},
                                    {"postgres://me:Q/QQQ@db:5432/a"},
                                    {"https://host/a?size=1&sig=QQQ&b=2"},
                                    {"https://host/a?X-Amz-Signature=QQQ"},
                                    {"--header", "Authorization: Bearer QQQ"},
                                    {"--options", R"({"token": "QQQ", "n": 1})"},
                                    {"sh", "-c", "train --token QQQ --steps 1"},
                                    {"--login", "hf_" + long_run}};
  for (const Names& line : lines) EXPECT_THAT(cleaned(line), Not(HasSubstr("QQQ")));
}

TEST(Secrets, OtherWordsStay) {
  const Names words = {"--pad_token",
                       "<pad>",
                       "--max-tokens",
                       "512",
                       "--tokenizer",
                       "gpt2",
                       "--sort_key=loss",
                       "https://host:80/a@b?c=1",
                       "--use_auth_token",
                       "--steps",
                       "3",
                       "hf_model_name_or_path"};
  EXPECT_EQ(detail::without_secrets(words), words);
}

using SharedFiles = RunTest;

TEST_F(SharedFiles, HoldNoSecretOfTheConfig) {
  const auto launch = [&](const std::string& token) {
    write_file(path, R"({"lr": 1, "hub": {"token": "none"}, "credentials": {"user": "QQQ"},
                         "model": {"eos_token": "</s>", "from": "https://me:QQQ@host/w"}})");
    options.config = Config::read(path, {"hub.token=" + token});
    EXPECT_EQ(options.config.at("hub.token").string(), token);
    Job job(directory / "run", options);
    const Names changed = job.run.resume().changed_config;
    job.step();
    job.run.finish();
    return changed;
  };
  launch("QQQ1");
  EXPECT_THAT(launch("QQQ2"), IsEmpty());
  for (const auto& file : std::filesystem::directory_iterator(directory / "run")) {
    if (file.is_regular_file()) {
      EXPECT_EQ(read_file(file).find("QQQ"), std::string::npos) << file;
    }
  }
  EXPECT_THAT(read_file(directory / "run/last.h5"), HasSubstr("</s>"));
}

}  // namespace
}  // namespace relight::testing
