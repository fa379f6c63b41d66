#include "base/failure.hpp"

#include <system_error>

#include "base/text.hpp"

namespace relight::detail {

Failure Failure::current() {
  try {
    throw;
  } catch (const UsageError& error) {
    return {Kind::usage, error.what(), error.rank()};
  } catch (const IoError& error) {
    return {Kind::io, error.what(), error.rank()};
  } catch (const IncompatibleError& error) {
    return {Kind::incompatible, error.what(), error.rank()};
  } catch (const DamagedError& error) {
    return {Kind::damaged, error.what(), error.rank()};
  } catch (const Error& error) {
    return {Kind::callback, error.what(), error.rank()};
  } catch (const std::filesystem::filesystem_error& error) {
    return {Kind::io, printable(error.what())};
  } catch (const std::bad_alloc& error) {
    return {Kind::callback, cat("out of memory (", error.what(), ")")};
  } catch (const std::exception& error) {
    return {Kind::callback, error.what()};
  } catch (...) {
    return {Kind::callback, "an exception that is no std::exception"};
  }
}

void Failure::raise() const {
  switch (kind) {
    case Kind::usage:
      throw UsageError(message, rank);
    case Kind::io:
      throw IoError(message, rank);
    case Kind::incompatible:
      throw IncompatibleError(message, rank);
    case Kind::damaged:
      throw DamagedError(message, rank);
    case Kind::callback:
      break;
  }
  throw CallbackError(message, rank);
}

void rethrow_with(std::string_view context) {
  Failure failure = Failure::current();
  failure.message = cat(context, ": ", failure.message);
  failure.raise();
}

void throw_io(std::string_view action, const std::filesystem::path& path, int error_number) {
  const std::string message =
      cat("cannot ", action, ' ', quote(path), ": ", std::generic_category().message(error_number));
  // The system's words for these do not lead anyone to the cause.
  if (error_number == ESTALE)
    throw StaleFile(message + "; another host has replaced or deleted it");
  if (error_number == ENOTCONN || error_number == EBADFD)
    throw IoError(message + "; this host has lost its file server");
  throw IoError(message);
}

}  // namespace relight::detail
