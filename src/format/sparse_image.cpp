#include "format/sparse_image.hpp"

#include <algorithm>
#include <new>

namespace relight::detail {
namespace {

template <class Visit>
void for_each_page(Range range, std::uint64_t page_bytes, Visit visit) {
  for (std::uint64_t at = range.begin; at < range.end;) {
    const std::uint64_t size = std::min(page_bytes - (at % page_bytes), range.end - at);
    visit(at / page_bytes, at % page_bytes, at - range.begin, size);
    at += size;
  }
}

}  // namespace

/// An open file, as HDF5 sees it. No exception may leave the callbacks.
struct SparseImage::Driver {
  struct Settings {
    SparseImage* image;
  };

  H5FD_t common;  // HDF5 requires it first
  SparseImage* image;
  haddr_t end_of_allocation;

  static Driver& of(H5FD_t* file) { return *reinterpret_cast<Driver*>(file); }
  static const Driver& of(const H5FD_t* file) { return *reinterpret_cast<const Driver*>(file); }

  static H5FD_t* open(const char* /*name*/, unsigned /*flags*/, hid_t access, haddr_t /*most*/) {
    const auto* settings = static_cast<const Settings*>(H5Pget_driver_info(access));
    if (settings == nullptr) return nullptr;
    return reinterpret_cast<H5FD_t*>(new (std::nothrow) Driver{{}, settings->image, 0});
  }

  static herr_t write(H5FD_t* file, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t address,
                      std::size_t size, const void* bytes) {
    try {
      of(file).image->write({address, address + size}, static_cast<const char*>(bytes));
    } catch (const std::bad_alloc&) {
      // Kept from HDF5, which would never close the file.
      of(file).image->lacked_memory_ = true;
    }
    return 0;
  }

  static H5FD_class_t describe() {
    H5FD_class_t driver{};
#if H5_VERSION_GE(1, 14, 0)
    driver.version = H5FD_CLASS_VERSION;
    driver.value = 443;  // 256 to 511 are free for private use; the file does not record it
#endif
    driver.name = "relight_sparse_image";
    driver.maxaddr = haddr_t{1} << 62;
    driver.fc_degree = H5F_CLOSE_SEMI;
    driver.fapl_size = sizeof(Settings);
    driver.open = open;
    driver.write = write;
    driver.close = [](H5FD_t* file) -> herr_t {
      delete &of(file);
      return 0;
    };
    driver.query = [](const H5FD_t*, unsigned long* features) -> herr_t {
      *features = H5FD_FEAT_AGGREGATE_METADATA;
      return 0;
    };
    driver.get_eoa = [](const H5FD_t* file, H5FD_mem_t) { return of(file).end_of_allocation; };
    driver.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t end) -> herr_t {
      of(file).end_of_allocation = end;
      return 0;
    };
    driver.get_eof = [](const H5FD_t* file, H5FD_mem_t) -> haddr_t {
      return of(file).image->size_;
    };
    driver.truncate = [](H5FD_t* file, hid_t, hbool_t) -> herr_t {
      of(file).image->size_ = of(file).end_of_allocation;
      return 0;
    };
    driver.read = [](H5FD_t* file, H5FD_mem_t, hid_t, haddr_t address, std::size_t size,
                     void* out) -> herr_t {
      of(file).image->read({address, address + size}, static_cast<char*>(out));
      return 0;
    };
    const std::array<H5FD_mem_t, H5FD_MEM_NTYPES> free_lists = H5FD_FLMAP_DICHOTOMY;
    std::ranges::copy(free_lists, std::begin(driver.fl_map));
    return driver;
  }
};

SparseImage::SparseImage() {
  const H5FD_class_t driver = Driver::describe();
  driver_ = h5::Handle(H5FDregister(&driver), H5FDunregister, "register a file driver");
}

void SparseImage::attach(hid_t access_list) {
  const Driver::Settings settings{this};
  h5::check(H5Pset_driver(access_list, driver_, &settings), "choose a file driver");
}

const std::vector<Range>& SparseImage::written() const {
  if (lacked_memory_) throw std::bad_alloc();
  return written_;
}

void SparseImage::read(Range range, char* out) const {
  for_each_page(range, page_bytes, [&](auto page, auto within, auto done, auto size) {
    const auto found = pages_.find(page);
    if (found == pages_.end()) {
      std::fill_n(out + done, size, '\0');
    } else {
      std::copy_n(found->second.data() + within, size, out + done);
    }
  });
}

void SparseImage::write(Range range, const char* bytes) {
  for_each_page(range, page_bytes, [&](auto page, auto within, auto done, auto size) {
    std::copy_n(bytes + done, size, pages_[page].data() + within);
  });
  written_.push_back(range);
  size_ = std::max(size_, range.end);
}

}  // namespace relight::detail
