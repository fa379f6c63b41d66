#pragma once

#include <functional>
#include <iostream>
#include <map>
#include <string>

#include "relight/relight.hpp"
#include "state/json.hpp"

namespace relight::testing {

using Command = std::function<Value(const Communicator& world, const Value& arguments)>;

/// `probe COMMAND JSON`. Each rank prints one line of JSON: its result, or its error.
inline int run_probe(int argc, char** argv, const std::map<std::string, Command>& commands) {
  const MpiSession mpi(argc, argv);
  const Communicator world(MPI_COMM_WORLD);
  Value::Map line = {{"rank", world.rank()}};
  try {
    line["result"] = commands.at(argc == 3 ? argv[1] : "")(world, detail::from_json(argv[2]));
  } catch (const Error& error) {
    line["error"] = error.what();
  }
  // In turn through rank 0, because the launcher would interleave long lines.
  std::string text = detail::to_json(line);
  if (world.rank() != 0) {
    MPI_Send(text.data(), static_cast<int>(text.size()), MPI_CHAR, 0, 0, MPI_COMM_WORLD);
    return 0;
  }
  std::cout << text << '\n';
  for (int rank = 1; rank < world.size(); ++rank) {
    MPI_Status status;
    int size = 0;
    MPI_Probe(rank, 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_CHAR, &size);
    text.resize(static_cast<std::size_t>(size));
    MPI_Recv(text.data(), size, MPI_CHAR, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    std::cout << text << '\n';
  }
  return 0;
}

}  // namespace relight::testing
