// Random saves, metrics, pins, restarts and rollbacks, against a plain model of the rules that
// knows nothing of files, generations or records.
#include "catalog/housekeeping.hpp"
#include "support/job.hpp"

namespace relight::testing {
namespace {

struct Former {
  bool higher_is_better;
  std::int64_t last_step;
};

struct Save {
  std::int64_t step = 0;
  bool recovery = false;
  bool scheduled = false;
  bool permanent = false;
  bool pinned = false;
  bool finite = true;
  std::optional<double> loss{};
  // As they stood at this save.
  double token = 0;
  int scheduled_so_far = 0;
  bool higher_is_better = false;
  std::vector<Former> formers{};
};

class Model {
 public:
  /// Oldest first.
  std::vector<Save> saves;
  Keep keep;
  std::size_t abandoned = 0;

  void resume(const Save* from) {
    base_ = from != nullptr ? *from : Save{.higher_is_better = keep.higher_is_better};
    if (base_.higher_is_better != keep.higher_is_better)
      base_.formers.push_back({base_.higher_is_better, base_.step});
    base_.higher_is_better = keep.higher_is_better;
  }

  void abandon_after(std::int64_t step) {
    abandoned += std::erase_if(saves, [&](const Save& save) { return save.step > step; });
  }

  void add(Save save) {
    abandon_after(base_.step);
    base_.step = save.step;
    base_.scheduled_so_far += save.scheduled ? 1 : 0;
    save.permanent = save.scheduled && keep.promote_every > 0 &&
                     base_.scheduled_so_far % keep.promote_every == 0;
    const auto same = std::ranges::find_if(saves, [&](const Save& old) {
      return old.step == save.step && old.recovery == save.recovery;
    });
    if (same != saves.end()) {
      save.permanent = same->permanent;
      save.pinned = same->pinned;
      if (!save.loss) save.loss = same->loss;
      saves.erase(same);
    }
    save.scheduled_so_far = base_.scheduled_so_far;
    save.higher_is_better = keep.higher_is_better;
    save.formers = base_.formers;
    saves.push_back(save);
    std::vector<Save> kept;
    std::ranges::copy_if(saves, std::back_inserter(kept),
                         [&](const Save& one) { return is_wanted(one); });
    saves = kept;
  }

  /// How many are better, or nothing if it has no place in the ranking.
  [[nodiscard]] std::optional<int> place_of(const Save& save, Former by) const {
    const auto is_ranked = [&](const Save& one) {
      return !one.recovery && one.step <= by.last_step && one.loss && !std::isnan(*one.loss);
    };
    if (!is_ranked(save)) return std::nullopt;
    return count([&](const Save& other) {
      if (!is_ranked(other)) return false;
      return other.loss == save.loss ? other.step < save.step
                                     : (other.loss > save.loss) == by.higher_is_better;
    });
  }

  [[nodiscard]] bool has_finite(std::int64_t step) const {
    return count([&](const Save& one) { return one.step == step && !one.recovery && one.finite; }) >
           0;
  }

  [[nodiscard]] Steps steps(bool recovery) const {
    Steps found;
    for (const Save& save : saves) {
      if (save.recovery == recovery) found.push_back(save.step);
    }
    return found;
  }

 private:
  [[nodiscard]] int count(const std::function<bool(const Save&)>& test) const {
    return static_cast<int>(std::ranges::count_if(saves, test));
  }

  [[nodiscard]] bool is_wanted(const Save& save) const {
    const auto later = [&](const std::function<bool(const Save&)>& test) {
      return count([&](const Save& other) { return &other > &save && test(other); });
    };
    if (save.pinned || save.permanent) return true;
    if (save.finite &&
        later([&](const Save& o) { return o.finite && (save.recovery || !o.recovery); }) == 0)
      return true;
    const int later_of_its_kind = later([&](const Save& o) { return o.recovery == save.recovery; });
    if (save.recovery) return later_of_its_kind < 2;
    if (later_of_its_kind == 0 || keep.last + keep.best + keep.promote_every == 0) return true;
    const bool promotes = keep.promote_every > 0;
    if (later([&](const Save& o) { return !o.recovery && !(promotes && o.permanent); }) < keep.last)
      return true;
    if (promotes && later([](const Save& o) { return o.permanent; }) == 0) return true;

    const Former now{keep.higher_is_better, INT64_MAX};
    if (place_of(save, now).value_or(INT32_MAX) < std::max(keep.best, 1)) return true;
    if (count([&](const Save& o) { return place_of(o, now).has_value(); }) == 0 &&
        later_of_its_kind < keep.best)
      return true;
    return std::ranges::any_of(base_.formers,
                               [&](Former former) { return place_of(save, former) == 0; });
  }

  Save base_;
};

class RandomHistory : public RunTest, public ::testing::WithParamInterface<unsigned> {
 protected:
  int roll(int sides) { return static_cast<int>(dice_() % static_cast<unsigned>(sides)); }

  void restart() {
    job.reset();
    if (model.keep.metric.empty() || roll(4) == 0) {
      model.keep = {.last = roll(3),
                    .best = roll(3),
                    .metric = "loss",
                    .higher_is_better = roll(2) == 0,
                    .promote_every = roll(2) * (2 + roll(3))};
    }
    options = {.save_every = {.steps = 4}, .keep = model.keep, .recovery = {.every = {.steps = 3}}};
    ResumeOptions how;
    std::size_t chosen = model.saves.size() - 1;
    if (!model.saves.empty() && roll(3) == 0) {
      const std::int64_t step =
          model.saves[static_cast<std::size_t>(roll(static_cast<int>(model.saves.size())))].step;
      while (model.saves[chosen].step > step) --chosen;
      go_back(step, how);
    }
    job.reset();
    job = std::make_unique<Job>(directory, options);
    job->run.track("token", token_);
    const ResumeReport report = job->run.resume(how);
    const Save* from = model.saves.empty() ? nullptr : &model.saves[chosen];
    EXPECT_EQ(report.step, from != nullptr ? from->step : 0);
    EXPECT_TRUE(from == nullptr || token_ == from->token) << "another history's checkpoint";
    model.resume(from);
    loss_.reset();
  }

  void act() {
    token_ = std::uniform_real_distribution()(dice_);
    job->weights[0] = roll(6) == 0 ? NAN : 0;
    Save save{.finite = job->weights[0] == 0, .token = token_};
    if (roll(5) == 0) {
      if (!save.finite && model.has_finite(job->run.step())) {
        EXPECT_THROW(job->run.save(), UsageError);
        return;
      }
      job->run.save();
    } else {
      loss_ = roll(3) == 0
                  ? std::nullopt
                  : std::optional<double>(roll(8) == 0 ? NAN : static_cast<float>(roll(6)));
      job->step(loss_);
      save.scheduled = job->run.step() % 4 == 0;
      save.recovery = !save.scheduled && job->run.step() % 3 == 0;
      if (!save.scheduled && !save.recovery) return;
    }
    save.step = job->run.step();
    save.loss = loss_;
    model.add(save);

    compare();
  }

  void toggle_a_pin() {
    if (model.saves.empty()) return;
    const auto index = static_cast<std::size_t>(roll(static_cast<int>(model.saves.size())));
    const detail::Checkpoint checkpoint = detail::Catalog::scan(directory).live.at(index);
    if (std::exchange(model.saves[index].pinned, !model.saves[index].pinned)) {
      detail::unpin(directory, checkpoint);
    } else {
      detail::pin(directory, checkpoint);
    }
  }

  Model model;
  std::unique_ptr<Job> job;

 private:
  void go_back(std::int64_t step, ResumeOptions& how) {
    detail::Catalog catalog = detail::Catalog::scan(directory);
    // The same starting point as the last job's would not apply again.
    if (roll(2) == 0 && catalog.live.back().record.start != std::to_string(step)) {
      how.from = Start::at_or_before(step);
      return;
    }
    detail::DirectoryLock lock(directory, {});
    detail::roll_back(lock, catalog,
                      detail::Checkpoint(*catalog.candidates(Start::at_or_before(step), {}).at(0)));
    model.abandon_after(step);
  }

  void compare() const {
    EXPECT_EQ(steps_in(directory), model.steps(false));
    EXPECT_EQ(steps_in(directory / "recovery"), model.steps(true));
    EXPECT_EQ(files_in(directory / "abandoned").size(), model.abandoned);
    const auto expect_link = [&](const char* name, std::optional<std::int64_t> step) {
      EXPECT_TRUE(step ? read_file(directory / name) == read_file(directory / step_file(*step))
                       : !std::filesystem::exists(directory / name))
          << name;
    };
    expect_link("last.h5", model.steps(false).empty() ? std::nullopt
                                                      : std::optional(model.steps(false).back()));
    const auto best = std::ranges::find_if(model.saves, [&](const Save& save) {
      return model.place_of(save, {model.keep.higher_is_better, INT64_MAX}) == 0;
    });
    expect_link("best.h5", best == model.saves.end() ? std::nullopt : std::optional(best->step));
  }

  std::mt19937 dice_{GetParam()};
  double token_ = 0;
  std::optional<double> loss_;
};
INSTANTIATE_TEST_SUITE_P(, RandomHistory, ::testing::Range(0U, 12U));

TEST_P(RandomHistory, FollowsTheRules) {
  restart();
  for (int turn = 0; turn < 400 && !HasFailure(); ++turn) {
    SCOPED_TRACE("turn " + std::to_string(turn));
    const int choice = roll(20);
    if (choice < 2) restart();
    if (choice == 2) toggle_a_pin();
    if (choice > 2) act();
  }
  EXPECT_GT(model.abandoned, 0);
}

}  // namespace
}  // namespace relight::testing
