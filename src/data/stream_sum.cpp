// The sum is a binary tree over the streams' numbers. Each rank adds up the whole subtrees among
// its own streams. Then each takes one slice of everyone's subtrees, finishes the tree for that
// slice, and gives the result to all.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/hash.hpp"
#include "comm/agreement.hpp"
#include "data/stream_shares.hpp"

namespace relight {
namespace detail {

/// The streams from `first`, which is a multiple of `count`, a power of two.
struct Subtree {
  int first;
  int count;

  [[nodiscard]] bool is_left_sibling_of(const Subtree& other) const {
    return count == other.count && first % (2 * count) == 0;
  }
};

}  // namespace detail

namespace {

using detail::Subtree;

/// The largest that make up the streams from `first` to `end`.
std::vector<Subtree> subtrees_of(int first, int end) {
  std::vector<Subtree> subtrees;
  while (first < end) {
    auto count = static_cast<int>(std::bit_floor(static_cast<unsigned>(end - first)));
    if (first > 0) count = std::min(count, first & -first);
    subtrees.push_back({first, count});
    first += count;
  }
  return subtrees;
}

template <class T>
void add_to(T* __restrict sums, const T* __restrict more, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) sums[i] += more[i];
}

}  // namespace

template <class T>
class StreamSum<T>::Impl {
 public:
  Impl(const Streams& streams, std::size_t size)
      : group_(detail::StreamsAccess::group(streams)),
        streams_(streams.options().count),
        size_(size) {}

  void clear() {
    stack_.clear();
    next_ = first_of(group_->rank());
  }

  void add(int stream, std::span<const std::span<const T>> parts) {
    std::size_t size = 0;
    for (const std::span<const T> part : parts) size += part.size();
    if (size != size_)
      throw UsageError(detail::cat("a stream gave ", size, " numbers to a sum of ", size_));
    if (stream < next_ || stream >= first_of(group_->rank() + 1)) {
      throw UsageError(
          detail::cat("stream ", stream, " is not this rank's, or comes out of order"));
    }
    add_zeros_before(stream);
    // A right leaf goes straight into its sibling.
    const bool joins = !stack_.empty() && stack_.back().subtree.is_left_sibling_of({stream, 1});
    T* next = joins ? stack_.back().numbers : push_leaf();
    for (const std::span<const T> part : parts) {
      joins ? add_to(next, part.data(), part.size())
            : static_cast<void>(std::ranges::copy(part, next));
      next += part.size();
    }
    if (joins) stack_.back().subtree.count = 2;
    ++next_;
    fold(stack_, size_);
  }

  std::span<const T> total() {
    detail::Group& group = *group_;
    group.enter({detail::Call::Kind::total});
    if (!group.all_equal(size_)) throw UsageError("every rank must give a sum the same size");
    add_zeros_before(first_of(group.rank() + 1));
    const std::vector<Node> nodes = trade_slices();
    const std::size_t count = start_of(group.rank() + 1) - start_of(group.rank());
    std::vector<Node> whole;
    for (const Node& node : nodes) {
      whole.push_back(node);
      fold(whole, count);
    }
    // What is left when the number of streams is no power of two.
    for (; whole.size() > 1; whole.pop_back())
      add_to(whole[whole.size() - 2].numbers, whole.back().numbers, count);

    T* result = array(0);
    if (T* own = result + start_of(group.rank()); own != whole[0].numbers)
      std::copy_n(whole[0].numbers, count, own);
    std::vector<detail::Group::Message> sends;
    std::vector<detail::Group::Message> receives;
    for (int peer = 0; peer < group.size(); ++peer) {
      if (peer == group.rank()) continue;
      sends.push_back(slice_message(peer, result, group.rank()));
      receives.push_back(slice_message(peer, result, peer));
    }
    group.send_receive(sends, receives);
    clear();
    return {result, size_};
  }

 private:
  struct Node {
    Subtree subtree;
    T* numbers;
  };

  [[nodiscard]] int first_of(int rank) const {
    return detail::first_stream(streams_, rank, group_->size());
  }
  [[nodiscard]] std::size_t start_of(int rank) const {
    return detail::share_start(size_, rank, group_->size());
  }

  [[nodiscard]] detail::Group::Message slice_message(int peer, T* numbers, int slice) const {
    return {peer, reinterpret_cast<char*>(numbers + start_of(slice)),
            (start_of(slice + 1) - start_of(slice)) * sizeof(T)};
  }

  T* array(std::size_t depth) {
    if (arrays_.size() <= depth) arrays_.resize(depth + 1);
    return reinterpret_cast<T*>(arrays_[depth].reserve(size_ * sizeof(T)));
  }

  T* push_leaf() { return stack_.emplace_back(Node{{next_, 1}, array(stack_.size())}).numbers; }

  void add_zeros_before(int stream) {
    for (; next_ < stream; ++next_) {
      std::fill_n(push_leaf(), size_, T{0});
      fold(stack_, size_);
    }
  }

  static void fold(std::vector<Node>& stack, std::size_t count) {
    for (; stack.size() > 1; stack.pop_back()) {
      Node& left = stack[stack.size() - 2];
      if (!left.subtree.is_left_sibling_of(stack.back().subtree)) return;
      add_to(left.numbers, stack.back().numbers, count);
      left.subtree.count *= 2;
    }
  }

  /// This rank's slice of every rank's subtrees, in order.
  std::vector<Node> trade_slices() {
    const int self = group_->rank();
    const std::size_t bytes = (start_of(self + 1) - start_of(self)) * sizeof(T);
    std::vector<Node> nodes;
    std::vector<detail::Group::Message> sends;
    std::vector<detail::Group::Message> receives;
    for (int peer = 0; peer < group_->size(); ++peer) {
      for (const Node& own : stack_) {
        if (peer == self) {
          nodes.push_back({own.subtree, own.numbers + start_of(self)});
        } else {
          sends.push_back(slice_message(peer, own.numbers, peer));
        }
      }
      if (peer == self) continue;
      for (const Subtree& subtree : subtrees_of(first_of(peer), first_of(peer + 1))) {
        if (slices_.size() <= receives.size()) slices_.emplace_back();
        receives.push_back({peer, slices_[receives.size()].reserve(bytes), bytes});
        nodes.push_back({subtree, reinterpret_cast<T*>(receives.back().data)});
      }
    }
    group_->send_receive(sends, receives);
    return nodes;
  }

  std::shared_ptr<detail::Group> group_;
  int streams_;
  std::size_t size_;
  int next_ = first_of(group_->rank());
  std::vector<Node> stack_;
  /// By depth in the stack.
  std::vector<detail::Buffer> arrays_;
  std::vector<detail::Buffer> slices_;
};

template <class T>
StreamSum<T>::StreamSum(const Streams& streams, std::size_t size)
    : impl_(std::make_shared<Impl>(streams, size)) {}

template <class T>
void StreamSum<T>::add_parts(int stream, std::span<const std::span<const T>> parts) {
  impl_->add(stream, parts);
}

template <class T>
std::span<const T> StreamSum<T>::total() {
  return detail::collectively([&] { return impl_->total(); });
}

template <class T>
void StreamSum<T>::clear() {
  impl_->clear();
}

template class StreamSum<float>;
template class StreamSum<double>;

}  // namespace relight
