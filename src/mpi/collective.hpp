#pragma once

#include "transfer/collective_io.hpp"

namespace relight::detail {

class MpiIo final : public CollectiveIo {
 public:
  explicit MpiIo(MPI_Comm comm) : comm_(comm) {}

  void move(Group& group, const Aggregators& aggregators, const File& file, const IoTuning& tuning,
            Transfer& transfer) const override;
  void check_hints(const IoTuning& tuning) const override;

 private:
  MPI_Comm comm_;
};

}  // namespace relight::detail
