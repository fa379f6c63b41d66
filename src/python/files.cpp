#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "convert/export.hpp"
#include "python/bindings.hpp"
#include "python/options.hpp"
#include "relight/checkpoint_file.hpp"
#include "state/dtype.hpp"
#include "state/names.hpp"

namespace relight::python {

void bind_files(nb::module_& module) {
  using Self = const CheckpointFile&;
  using Name = const Value&;
  using Rank = std::optional<int>;
  const auto name = nb::arg();
  const auto rank = nb::arg().none();
  nb::class_<CheckpointFile>(module, "CheckpointFile")
      .def(
          "__init__",
          [](CheckpointFile* self, Name path) { new (self) CheckpointFile(path_from(path)); },
          WithoutGil())
      .def_prop_ro("path", [](Self self) { return path_to_value(self.path()); })
      .def_prop_ro("step", &CheckpointFile::step)
      .def_prop_ro("world_size", &CheckpointFile::world_size)
      .def_prop_ro("metrics", [](Self self) { return Value::of(self.metrics()); })
      .def("config", &CheckpointFile::config, WithoutGil())
      .def(
          "names", [](Self self) { return Value::of(self.names()); }, WithoutGil())
      .def("is_per_rank", [](Self self, Name entry) { return self.is_per_rank(entry.string()); })
      .def(
          "contains",
          [](Self self, Name entry, Rank own) { return self.contains(entry.string(), own); }, name,
          rank)
      .def(
          "describe",
          [](Self self, Name entry, Rank own) {
            const auto stored = self.describe(entry.string(), own);
            return stored ? Value::List{name_of(stored->dtype), Value::of(stored->shape)} : Value();
          },
          name, rank)
      .def(
          "value", [](Self self, Name entry, Rank own) { return self.value(entry.string(), own); },
          name, rank)
      .def(
          "read",
          [](Self self, Name entry, Rank own, nb::handle address, const Shape& offset,
             const Shape& extent, bool verify_slices) {
            void* data = PyLong_AsVoidPtr(address.ptr());
            const nb::gil_scoped_release released;
            const DType dtype = self.describe(entry.string(), own).value_or(StoredTensor()).dtype;
            self.read(entry.string(), {data, dtype, extent}, {offset, own, verify_slices});
          },
          name, rank, nb::arg(), nb::arg(), nb::arg(), nb::arg());
  module.def(
      "export",
      [](Name checkpoint, Name out, const Value& given) {
        convert::ExportOptions options;
        options.only = given.at("only").as<std::vector<std::string>>();
        options.dtype = detail::dtype_named(given.at("dtype").string());
        options.overwrite = given.at("overwrite").boolean();
        return Value::of(
            convert::export_weights(path_from(checkpoint), path_from(out), options).notes);
      },
      WithoutGil());
  module.def("escape", [](nb::handle key) { return Value(detail::escape(name_from(key))); });
  module.def("unescape", [](Name key) { return Value(detail::unescape(key.string())); });
}

}  // namespace relight::python
