#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "base/text.hpp"
#include "python/bindings.hpp"
#include "python/devices.hpp"
#include "relight/sampler.hpp"
#include "relight/streams.hpp"
#include "state/base_weights.hpp"
#include "state/dtype.hpp"
#include "state/names.hpp"
#include "state/walk.hpp"

namespace relight::python {
namespace {

/// What it throws gets the entry's name.
struct Named final : Stateful {
  explicit Named(std::function<void()> job) : work(std::move(job)) {}
  void declare(const Entry& /*entry*/) override { work(); }
  std::function<void()> work;
};

void under_name(const Entry& entry, std::function<void()> work) {
  Named named(std::move(work));
  entry.track(named);
}

DType dtype_from(nb::handle name) {
  if (const auto dtype = detail::dtype_named(nb::cast<const char*>(name))) return *dtype;
  throw UsageError(detail::cat("tensors of type ", text_of(name), " cannot be stored"));
}

/// Quicker than a cast, which takes a `torch.Size` for any sequence.
Shape shape_from(nb::handle given) {
  const auto tuple = nb::cast<nb::tuple>(given);
  Shape shape(tuple.size());
  for (std::size_t d = 0; d < shape.size(); ++d) shape[d] = nb::cast<std::int64_t>(tuple[d]);
  return shape;
}

/// `given` is a `relight._core.View`.
TensorView view_from(const Held& kept, nb::handle given) {
  const auto fields = nb::cast<nb::tuple>(given);
  const nb::object owner = fields[4];
  nb::borrow<nb::list>(*kept).append(owner);
  TensorView view{PyLong_AsVoidPtr(nb::object(fields[0]).ptr()), dtype_from(fields[1]),
                  shape_from(fields[2]), shape_from(fields[3]),
                  std::shared_ptr<void>(kept, owner.ptr())};
  if (const nb::object versioned = fields[5]; !versioned.is_none()) {
    nb::borrow<nb::list>(*kept).append(versioned);
    view.version = [object = nb::handle(versioned)] {
      return with_python([&] { return nb::cast<std::int64_t>(object.attr("_version")); });
    };
  }
  if (!fields[6].is_none()) view.device = nb::cast<std::shared_ptr<PythonDevice>>(fields[6]);
  return view;
}

void track_shards(const PythonEntry& place, nb::handle dtype, const Shape& shape,
                  nb::handle shards) {
  ShardedTensor tensor{dtype_from(dtype), shape};
  for (const nb::handle shard : shards)
    tensor.shards.push_back({nb::cast<Shape>(shard[0]), view_from(place.kept, shard[1])});
  place.entry.track(tensor);
}

detail::NamedTensors named_views(const nb::dict& views) {
  const Held kept = hold(nb::list());
  detail::NamedTensors tensors;
  for (const auto [key, fields] : views) tensors[name_from(key)] = view_from(kept, fields);
  return tensors;
}

detail::Sink& sink_of(const PythonEntry& place) { return detail::Walk::of(place.entry).sink(); }

std::function<void()> callback_from(nb::handle function) {
  return [held = hold(function)] { with_python([&] { (*held)(); }); };
}

/// None is a value too, so the absence of one is an empty list.
Value listed(std::optional<Value> value) {
  Value::List list;
  if (value) list.push_back(*std::move(value));
  return list;
}

void bind_places(nb::class_<PythonEntry>& bound) {
  using Self = const PythonEntry&;
  bound
      .def("__getitem__",
           [](Self self, nb::handle key) { return self.at(self.entry[name_from(key)]); })
      .def("per_rank", [](Self self) { return self.at(self.entry.with(Placement::per_rank())); })
      .def("steady", [](Self self) { return self.at(self.entry.steady()); })
      .def("beside",
           [](Self self, nb::handle view) {
             const std::optional<Entry> place = self.entry.beside(view_from(self.kept, view));
             return place ? std::optional(self.at(*place)) : std::nullopt;
           })
      .def_prop_ro("placement",
                   [](Self self) {
                     constexpr std::array names = {"replicated", "per_rank", "sharded", "sharded"};
                     const Placement placement = self.entry.placement().value_or(Placement());
                     return names.at(static_cast<std::size_t>(placement.kind));
                   })
      .def("replicated",
           [](Self self) { return self.at(self.entry.with(Placement::replicated())); })
      .def("companion",
           [](Self self, nb::handle kind) {
             return self.at(detail::Walk::of(self.entry).companion(self.entry, text_of(kind)));
           })
      .def_prop_ro("label", [](Self self) { return Value(detail::label_of(self.entry)); });
}

void bind_records(nb::class_<PythonEntry>& bound) {
  using Self = const PythonEntry&;
  using Keys = std::vector<std::string>;
  bound
      .def_prop_ro("launching",
                   [](Self self) {
                     const detail::Launch* launch = sink_of(self).launch;
                     return launch != nullptr && launch->is_open;
                   })
      .def_prop_ro("compares_replicas", [](Self self) { return sink_of(self).compares_replicas; })
      .def("note_gap",
           [](Self self, nb::handle reason) { sink_of(self).gaps.push_back(text_of(reason)); })
      .def("setting",
           [](Self self, nb::handle key, const Value& values, bool is_fixed, bool is_rate) {
             detail::Setting setting{text_of(key), values.list().at(0), {}, is_fixed, is_rate};
             if (values.list().size() > 1) setting.loaded = values.list()[1];
             return listed(detail::declare_setting(self.entry, setting));
           })
      .def("flags", [](Self self, nb::handle name, const Value& set, const Value& unset,
                       nb::handle meaning) {
        return Value::of(detail::declare_flags(
            self.entry, {text_of(name), set.as<Keys>(), unset.as<Keys>(), text_of(meaning)}));
      });
}

void bind_declarations(nb::class_<PythonEntry>& bound) {
  using Self = const PythonEntry&;
  bound
      .def("tensor",
           [](Self self, nb::handle view) {
             under_name(self.entry, [&] { self.entry.track(view_from(self.kept, view)); });
           })
      .def("shards",
           [](Self self, nb::handle dtype, const Shape& shape, nb::handle shards) {
             under_name(self.entry, [&] { track_shards(self, dtype, shape, shards); });
           })
      .def(
          "exchange",
          [](Self self, Value current) { return listed(self.entry.exchange(std::move(current))); },
          nb::arg().none())
      .def("generator",
           [](Self self, nb::handle object) { self.entry.track(generator_from(object)); })
      .def("native", [](Self self, Sampler& sampler) { self.entry.track(sampler); })
      .def("native", [](Self self, Streams& streams) { self.entry.track(streams); })
      .def("declare_last",
           [](Self self, nb::handle declare) { self.entry.declare_last(callback_from(declare)); })
      .def("named",
           [](Self self, nb::handle work) { under_name(self.entry, callback_from(work)); });
}

void bind_loading(nb::class_<PythonEntry>& bound) {
  using Self = const PythonEntry&;
  bound.def_prop_ro("loading", [](Self self) { return self.entry.loading(); })
      .def("is_stored", [](Self self) { return sink_of(self).holds(self.entry.name()); })
      .def("is_excluded", [](Self self) { return sink_of(self).excludes(self.entry.name()); })
      .def("check_base",
           [](Self self, const Value& saved, const nb::dict& live) {
             detail::check_base(self.entry, saved.map(), named_views(live));
           })
      .def_prop_ro("lenient_about_dtypes",
                   [](Self self) { return sink_of(self).terms.lenient_about_dtypes; })
      .def("stored_tensor",
           [](Self self) {
             const std::optional<StoredTensor> stored = self.entry.stored();
             return stored ? Value(Value::List{name_of(stored->dtype), Value::of(stored->shape)})
                           : Value();
           })
      .def("stored_alias",
           [](Self self) { return Value(sink_of(self).stored_alias(self.entry.name())); })
      .def_prop_ro("lenient_about_keys",
                   [](Self self) { return sink_of(self).terms.lenient_about_keys; })
      .def_prop_ro("lenient_about_world",
                   [](Self self) { return sink_of(self).terms.lenient_about_world; })
      .def_prop_ro("has_renames", [](Self self) { return sink_of(self).terms.has_renames; })
      .def_prop_ro("resized_from", [](Self self) { return sink_of(self).terms.resized_from; })
      .def_prop_ro("world",
                   [](Self self) {
                     return nb::make_tuple(sink_of(self).terms.rank,
                                           sink_of(self).terms.world_size);
                   })
      .def("as_saved_rank",
           [](Self self, std::size_t rank, nb::handle declare) {
             detail::Walk::of(self.entry).as_saved_rank(rank, callback_from(declare));
           })
      .def("stored_keys", [](Self self) { return Value::of(self.entry.stored_keys()); })
      .def("on_loaded",
           [](Self self, nb::handle apply) { self.entry.on_loaded(callback_from(apply)); })
      .def("note_inexact",
           [](Self self, nb::handle reason) { self.entry.note_inexact(text_of(reason)); })
      .def("device_drivers", [](Self self) {
        nb::list drivers;
        for (const auto& device : sink_of(self).devices)
          drivers.append(dynamic_cast<const PythonDevice&>(*device).driver());
        return drivers;
      });
}

}  // namespace

void bind_entries(nb::module_& module) {
  nb::class_<PythonEntry> bound(module, "Entry");
  bind_places(bound);
  bind_declarations(bound);
  bind_records(bound);
  bind_loading(bound);
  using detail::BaseWeights;
  nb::class_<BaseWeights>(module, "BaseWeights")
      .def("__init__", [](BaseWeights* self,
                          const nb::dict& frozen) { new (self) BaseWeights(named_views(frozen)); })
      .def_ro_static("least_buffer_bytes", &BaseWeights::least_buffer_bytes)
      .def("unchanged", [](BaseWeights& self, const nb::dict& frozen) {
        return Value(self.unchanged(named_views(frozen)));
      });
}

}  // namespace relight::python
