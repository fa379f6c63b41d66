#pragma once

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include <concepts>

// Each optimizer's options and state, under the names that PyTorch uses. `visit(name, field)`.
namespace relight::detail {

namespace optim = torch::optim;

template <class T, class... Choices>
concept OneOf = (std::same_as<T, Choices> || ...);

void for_each_field(optim::SGDOptions& options, auto visit) {
  visit("lr", options.lr());
  visit("momentum", options.momentum());
  visit("dampening", options.dampening());
  visit("weight_decay", options.weight_decay());
  visit("nesterov", options.nesterov());
}

void for_each_field(optim::SGDParamState& state, auto visit) {
  visit("momentum_buffer", state.momentum_buffer());
}

void for_each_field(OneOf<optim::AdamOptions, optim::AdamWOptions> auto& options, auto visit) {
  visit("lr", options.lr());
  visit("betas", options.betas());
  visit("eps", options.eps());
  visit("weight_decay", options.weight_decay());
  visit("amsgrad", options.amsgrad());
}

void for_each_field(OneOf<optim::AdamParamState, optim::AdamWParamState> auto& state, auto visit) {
  visit("step", state.step());
  visit("exp_avg", state.exp_avg());
  visit("exp_avg_sq", state.exp_avg_sq());
  visit("max_exp_avg_sq", state.max_exp_avg_sq());
}

void for_each_field(optim::RMSpropOptions& options, auto visit) {
  visit("lr", options.lr());
  visit("alpha", options.alpha());
  visit("eps", options.eps());
  visit("weight_decay", options.weight_decay());
  visit("momentum", options.momentum());
  visit("centered", options.centered());
}

void for_each_field(optim::RMSpropParamState& state, auto visit) {
  visit("step", state.step());
  visit("square_avg", state.square_avg());
  visit("momentum_buffer", state.momentum_buffer());
  visit("grad_avg", state.grad_avg());
}

void for_each_field(optim::AdagradOptions& options, auto visit) {
  visit("lr", options.lr());
  visit("lr_decay", options.lr_decay());
  visit("weight_decay", options.weight_decay());
  visit("initial_accumulator_value", options.initial_accumulator_value());
  visit("eps", options.eps());
}

void for_each_field(optim::AdagradParamState& state, auto visit) {
  visit("step", state.step());
  visit("sum", state.sum());
}

void for_each_field(optim::LBFGSOptions& options, auto visit) {
  visit("lr", options.lr());
  visit("max_iter", options.max_iter());
  visit("max_eval", options.max_eval());
  visit("tolerance_grad", options.tolerance_grad());
  visit("tolerance_change", options.tolerance_change());
  visit("history_size", options.history_size());
  visit("line_search_fn", options.line_search_fn());
}

void for_each_field(optim::LBFGSParamState& state, auto visit) {
  visit("func_evals", state.func_evals());
  visit("n_iter", state.n_iter());
  visit("t", state.t());
  visit("prev_loss", state.prev_loss());
  visit("d", state.d());
  visit("H_diag", state.H_diag());
  visit("prev_flat_grad", state.prev_flat_grad());
  visit("old_dirs", state.old_dirs());
  visit("old_stps", state.old_stps());
  visit("ro", state.ro());
  visit("al", state.al());
}

}  // namespace relight::detail
