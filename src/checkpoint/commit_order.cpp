#include "checkpoint/commit_order.hpp"

#include <atomic>
#include <map>
#include <mutex>

#include "base/text.hpp"
#include "store/directory.hpp"

namespace relight::detail {

struct CommitTurn::Queue {
  std::atomic<std::uint64_t> asked = 0;
  std::mutex mutex;
  std::uint64_t committed = 0;
};

CommitTurn::CommitTurn(const std::filesystem::path& path) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<Queue>> queues;
  // A directory that cannot be resolved fails the save later, with a better message.
  const FileStatus directory = status_of(directory_of(path));
  const std::string place =
      cat(directory.device, ' ', directory.inode, ' ', path.filename().native());

  const std::scoped_lock lock(mutex);
  std::erase_if(queues, [](const auto& known) { return known.second.expired(); });
  queue_ = queues[place].lock();
  if (!queue_) queues[place] = queue_ = std::make_shared<Queue>();
  number_ = ++queue_->asked;
}

void CommitTurn::commit_unless_overtaken(const std::function<void()>& commit) const {
  const std::scoped_lock lock(queue_->mutex);
  if (queue_->committed > number_) return;
  commit();
  queue_->committed = number_;
}

}  // namespace relight::detail
