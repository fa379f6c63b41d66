#pragma once

#include <map>
#include <memory>
#include <optional>

#include "convert/source.hpp"
#include "format/hdf5.hpp"

namespace relight::convert {

/// Any HDF5 file, read by HDF5. It never follows a link or a dataset into another file.
class Hdf5File : public std::enable_shared_from_this<Hdf5File> {
 public:
  explicit Hdf5File(const std::filesystem::path& path);

  struct Dataset {
    /// Nothing unless its elements are numbers.
    std::optional<DType> dtype;
    Shape shape;
    std::string identity;
    /// What HDF5 must keep so that it unpacks each chunk once.
    std::size_t cache_bytes = 0;
  };

  /// By path, without the first slash.
  [[nodiscard]] const std::map<std::string, Dataset>& datasets() const { return datasets_; }
  /// The paths of soft and external links.
  [[nodiscard]] const std::vector<std::string>& links() const { return links_; }
  /// How many attributes each object has, if it has any. The root's path is "/".
  [[nodiscard]] const std::map<std::string, std::uint64_t>& attribute_counts() const {
    return attribute_counts_;
  }
  [[nodiscard]] std::optional<std::int64_t> root_attribute(const char* name) const;

  /// So many elements from `first` on, of a dataset of numbers. The result keeps the file open.
  [[nodiscard]] ReadBytes elements(const std::string& path, std::uint64_t first,
                                   std::uint64_t count) const;
  /// A scalar of any type of integer or float.
  [[nodiscard]] std::int64_t integer(const std::string& path) const;
  /// A scalar string, of fixed length or not.
  [[nodiscard]] std::string text(const std::string& path) const;
  /// One column of a table, as `type`.
  [[nodiscard]] std::string column(const std::string& path, const char* name, hid_t type) const;

 private:
  void add_group(const std::string& path, std::vector<std::string>& ancestors);
  void add_dataset(const std::string& path, std::string identity);
  [[nodiscard]] const Dataset& find(const std::string& path) const;
  [[nodiscard]] detail::h5::Handle open(const std::string& path) const;

  detail::h5::QuietErrors quiet_;
  detail::h5::Handle file_;
  std::map<std::string, Dataset> datasets_;
  std::vector<std::string> links_;
  std::map<std::string, std::uint64_t> attribute_counts_;
  std::uint64_t links_seen_ = 0;
  std::uint64_t name_bytes_ = 0;
};

}  // namespace relight::convert
