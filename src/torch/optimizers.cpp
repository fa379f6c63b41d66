// Each parameter gets a record (algorithm, options, counters, which tensors exist) and an entry
// for each tensor. Options go with the parameter, not its group, so that groups and pipeline
// stages may be drawn anew.
#include <ATen/ops/zeros_like.h>

#include "base/text.hpp"
#include "relight/error.hpp"
#include "state/walk.hpp"
#include "torch/optimizer_fields.hpp"
#include "torch/tensors.hpp"

namespace relight::detail {
namespace {

/// Gives the tensor that a load is to fill, from its place and the live one.
using Allocate = std::function<at::Tensor(const Entry&, const at::Tensor&)>;
using Betas = std::tuple<double, double>;

template <class T>
concept TensorList = OneOf<T, std::deque<at::Tensor>, std::vector<at::Tensor>>;
using OptionalTensors = std::optional<std::vector<at::Tensor>>;

/// A field as the record holds it. For a tensor, that is whether it exists.
template <class T>
Value record_field(const T& field) {
  if constexpr (std::same_as<T, at::Tensor>) {
    return field.defined();
  } else if constexpr (TensorList<T>) {
    Value::List exist;
    for (const at::Tensor& tensor : field) exist.emplace_back(tensor.defined());
    return exist;
  } else if constexpr (std::same_as<T, OptionalTensors>) {
    return field ? record_field(*field) : Value();
  } else if constexpr (std::same_as<T, Betas>) {
    return Value::List{std::get<0>(field), std::get<1>(field)};
  } else {
    return Value::of(field);
  }
}

template <class T>
void restore_field(T& field, const Value& record, const Entry& place, const Allocate& allocate) {
  if constexpr (std::same_as<T, at::Tensor>) {
    field = record.boolean() ? allocate(place, field) : at::Tensor();
  } else if constexpr (TensorList<T>) {
    field.assign(record.list().size(), {});
    for (std::size_t i = 0; i < field.size(); ++i) {
      restore_field(field[i], record.list()[i], place[std::to_string(i)], allocate);
    }
  } else if constexpr (std::same_as<T, OptionalTensors>) {
    field.reset();
    if (!record.is_null()) restore_field(field.emplace(), record, place, allocate);
  } else if constexpr (std::same_as<T, Betas>) {
    if (record.list().size() != 2) throw_not_a("two betas", record);
    field = {record.list()[0].real(), record.list()[1].real()};
  } else {
    field = record.as<T>();
  }
}

template <class T>
void declare_field(const T& field, const Entry& place) {
  if constexpr (std::same_as<T, at::Tensor>) {
    if (field.defined()) place.track(field);
  } else if constexpr (TensorList<T>) {
    for (std::size_t i = 0; i < field.size(); ++i)
      declare_field(field[i], place[std::to_string(i)]);
  } else if constexpr (std::same_as<T, OptionalTensors>) {
    if (field) declare_field(*field, place);
  }
}

Value record_of(auto& fields) {
  Value::Map record;
  for_each_field(fields,
                 [&](const char* name, const auto& field) { record[name] = record_field(field); });
  return record;
}

void restore(auto& fields, const Value& record, const Entry& place, const Allocate& allocate) {
  for_each_field(fields, [&](const char* name, auto& field) {
    // Python has no field for a tensor that does not exist.
    const bool is_tensor = std::same_as<decltype(field), at::Tensor&>;
    const bool is_absent = is_tensor && record.find(name) == nullptr;
    restore_field(field, is_absent ? Value(false) : record.at(name), place[name], allocate);
  });
}

template <class Options, class ParamState>
class Declaration {
 public:
  Declaration(const char* algorithm, optim::Optimizer& optimizer)
      : algorithm_(algorithm), optimizer_(&optimizer) {}

  void declare(const Entry& entry) const {
    for (optim::OptimizerParamGroup& group : optimizer_->param_groups()) {
      auto& options = static_cast<Options&>(group.options());
      std::optional<Value> stored_options;
      std::vector<std::string> labels;
      for (const at::Tensor& parameter : distinct_parameters(group.params())) {
        const Entry place = place_for(entry, parameter);
        const auto stored =
            declare_parameter(parameter, std::ssize(labels), record_of(options), place);
        labels.push_back(label_of(place).substr(label_of(entry).size() + 1));
        if (!stored) continue;
        if (stored_options.value_or(*stored) != *stored) {
          throw IncompatibleError(place.name() + " was saved with other options than the " +
                                  "parameters that share its group now");
        }
        stored_options = stored;
      }
      if (!labels.empty())
        declare_options(options, stored_options, std::ranges::min(labels), entry);
    }
  }

 private:
  /// LBFGS keeps vectors over all parameters together, with the first of them.
  static constexpr bool flattens = std::same_as<Options, optim::LBFGSOptions>;

  /// A group goes by the least name of its parameters.
  static void declare_options(Options& options, std::optional<Value> stored,
                              const std::string& group, const Entry& entry) {
    const Value current = record_of(options);
    for (const auto& [name, value] : current.map()) {
      Setting setting{
          .key = cat(name, " of the group of ", group), .current = value, .is_rate = name == "lr"};
      if (stored && stored->find(name) != nullptr) setting.loaded = stored->at(name);
      if (const auto chosen = declare_setting(entry, setting); chosen && stored)
        stored->map()[name] = *chosen;
    }
    if (!stored) return;
    Options loaded = options;
    restore(loaded, *stored, entry, nullptr);
    // In place: a new group would take the defaults for options that equal LibTorch's own.
    entry.on_loaded([&options, loaded] { options = loaded; });
  }

  static Entry place_for(const Entry& entry, const at::Tensor& parameter) {
    const Entry place = place_beside(entry, parameter);
    const bool replicated =
        place.placement().value_or(Placement()).kind == Placement::Kind::replicated;
    return flattens && !replicated ? place.with(Placement::per_rank()) : place;
  }

  static Allocate allocator_for(const at::Tensor& parameter) {
    return [&parameter](const Entry& place, const at::Tensor& live) {
      if (!flattens) return live.defined() ? live : at::zeros_like(parameter);
      const auto stored = place.stored();
      if (!stored) throw IncompatibleError(place.name() + " is missing");
      return zeros_like_stored(*stored, parameter.device());
    };
  }

  /// Returns the options that the file has for the parameter.
  [[nodiscard]] std::optional<Value> declare_parameter(const at::Tensor& parameter,
                                                       std::int64_t position, Value options,
                                                       const Entry& place) const {
    void* const key = parameter.unsafeGetTensorImpl();
    const auto live = optimizer_->state().find(key);
    // A copy that shares the tensors. There is no state before a parameter's first gradient.
    std::optional<ParamState> state;
    if (live != optimizer_->state().end()) state = static_cast<ParamState&>(*live->second);

    Value::Map record = {{"algorithm", algorithm_},
                         {"options", std::move(options)},
                         {"state", state ? record_of(*state) : Value()}};
    if (flattens) record["position"] = position;
    const auto stored = place.exchange(std::move(record));
    if (stored) {
      check_fit(*stored, position, place);
      if (stored->at("state").is_null()) {
        state.reset();
      } else {
        restore(state ? *state : state.emplace(), stored->at("state"), place,
                allocator_for(parameter));
      }
      place.on_loaded([optimizer = optimizer_, key, state] {
        optimizer->state().erase(key);
        if (state) optimizer->state()[key] = std::make_unique<ParamState>(*state);
      });
    }
    if (state) {
      for_each_field(*state,
                     [&](const char* name, auto& field) { declare_field(field, place[name]); });
    }
    return stored ? std::optional(stored->at("options")) : std::nullopt;
  }

  void check_fit(const Value& stored, std::int64_t position, const Entry& place) const {
    if (const std::string& saved = stored.at("algorithm").string(); saved != algorithm_) {
      throw IncompatibleError(cat("saved by ", quote(saved), ", and this is ", algorithm_));
    }
    const auto is_on = [&](const char* option) {
      const Value* found = stored.at("options").find(option);
      return found != nullptr && *found == Value(true);
    };
    if (is_on("maximize") ||
        (is_on("decoupled_weight_decay") && !std::same_as<Options, optim::AdamWOptions>)) {
      throw IncompatibleError(
          "saved with maximize or decoupled_weight_decay, which only Python has");
    }
    if (flattens && stored.at("position").integer() != position) {
      throw IncompatibleError(place.name() + " has moved, and LBFGS depends on the order");
    }
  }

  const char* algorithm_;
  optim::Optimizer* optimizer_;
};

template <class Optimizer, class Options, class ParamState>
bool declare_as(const char* algorithm, optim::Optimizer& optimizer,
                const std::type_info& tracked_as, const Entry& entry) {
  if (typeid(optimizer) != typeid(Optimizer) && tracked_as != typeid(Optimizer)) return false;
  const Declaration<Options, ParamState> declaration(algorithm, optimizer);
  entry.declare_last([declaration, entry] { declaration.declare(entry.steady()); });
  return true;
}

}  // namespace

void declare_optimizer(optim::Optimizer& optimizer, const std::type_info& tracked_as,
                       const Entry& entry) {
  using namespace optim;
  if (!declare_as<SGD, SGDOptions, SGDParamState>("SGD", optimizer, tracked_as, entry) &&
      !declare_as<Adam, AdamOptions, AdamParamState>("Adam", optimizer, tracked_as, entry) &&
      !declare_as<AdamW, AdamWOptions, AdamWParamState>("AdamW", optimizer, tracked_as, entry) &&
      !declare_as<RMSprop, RMSpropOptions, RMSpropParamState>("RMSprop", optimizer, tracked_as,
                                                              entry) &&
      !declare_as<Adagrad, AdagradOptions, AdagradParamState>("Adagrad", optimizer, tracked_as,
                                                              entry) &&
      !declare_as<LBFGS, LBFGSOptions, LBFGSParamState>("LBFGS", optimizer, tracked_as, entry)) {
    throw UsageError("this optimizer is none of LibTorch's own; make it a relight::Stateful");
  }
}

}  // namespace relight::detail
