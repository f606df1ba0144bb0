#include "tests/engine/support/fake_file_system.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "engine/core/status.h"

namespace hashery {
namespace {

// Far smaller than a real one, so that even short frames tear. A file's header fits in it.
constexpr size_t kSectorBytes = 64;

}  // namespace

struct FakeFileSystem::Node {
  using Entries = std::map<std::string, NodePtr>;

  static void Link(Entries& entries, const std::string& name, const NodePtr& node) {
    std::erase_if(entries,
                  [&](const auto& entry) { return entry.first == name || entry.second == node; });
    if (node) entries[name] = node;
  }

  void FlushSector(size_t sector) {
    const size_t start = sector * kSectorBytes;
    if (start >= bytes.size()) return;
    const size_t length = std::min(kSectorBytes, bytes.size() - start);
    on_disk.resize(std::max(on_disk.size(), start + length));
    on_disk.replace(start, length, bytes, start, length);
  }

  void CutPower(std::mt19937& random) {
    // Sometimes nothing survives and sometimes everything, which a coin for each would seldom give.
    const uint32_t chance = random() % 5;
    const auto survives = [&] { return random() % 4 < chance; };
    for (const size_t sector : dirty_sectors) {
      if (survives()) FlushSector(sector);
    }
    if (survives()) on_disk.resize(bytes.size());
    for (const auto& [name, node] : unflushed_links) {
      if (survives()) Link(entries_on_disk, name, node);
    }
    bytes = on_disk;
    entries = entries_on_disk;
    dirty_sectors.clear();
    unflushed_links.clear();
  }

  bool is_directory = false;
  std::string bytes;
  std::string on_disk;
  std::set<size_t> dirty_sectors;
  Entries entries;
  Entries entries_on_disk;
  std::vector<std::pair<std::string, NodePtr>> unflushed_links;
  // Alive while an open file holds the lock.
  std::weak_ptr<void> lock;
};

class FakeFileSystem::OpenFile final : public File {
 public:
  OpenFile(FakeFileSystem& owner, const std::string& path, NodePtr node)
      : File(path), owner_(owner), node_(std::move(node)) {}

  absl::StatusOr<int64_t> Size() override {
    HASHERY_RETURN_IF_ERROR(owner_.Before("size", path()));
    const std::lock_guard lock(owner_.mutex_);
    return std::ssize(node_->bytes);
  }

  absl::Status Read(int64_t offset, std::span<std::byte> to) override {
    HASHERY_RETURN_IF_ERROR(owner_.Before("read", path()));
    const std::lock_guard lock(owner_.mutex_);
    if (offset + to.size() > node_->bytes.size())
      return absl::UnavailableError("read past the end");
    node_->bytes.copy(reinterpret_cast<char*>(to.data()), to.size(), offset);
    return absl::OkStatus();
  }

  // One that fails writes the whole sectors of its first half.
  absl::Status Write(int64_t offset, Bytes bytes) override {
    absl::Status status = owner_.Before("write", path());
    const std::lock_guard lock(owner_.mutex_);
    const size_t length =
        status.ok() ? bytes.size() : bytes.size() / 2 / kSectorBytes * kSectorBytes;
    if (length == 0) return status;
    node_->bytes.resize(std::max(node_->bytes.size(), offset + length));
    node_->bytes.replace(offset, length, reinterpret_cast<const char*>(bytes.data()), length);
    for (size_t sector = offset / kSectorBytes; sector * kSectorBytes < offset + length; ++sector) {
      node_->dirty_sectors.insert(sector);
    }
    return status;
  }

  absl::Status Truncate(int64_t size) override {
    HASHERY_RETURN_IF_ERROR(owner_.Before("truncate", path()));
    const std::lock_guard lock(owner_.mutex_);
    node_->bytes.resize(size);
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    // What is written while a flush is under way need not be part of it.
    std::unique_lock lock(owner_.mutex_);
    const std::set<size_t> due = node_->dirty_sectors;
    lock.unlock();
    absl::Status status = owner_.Before("sync", path());
    lock.lock();
    for (const size_t sector : due) {
      if (status.ok()) node_->FlushSector(sector);
      node_->dirty_sectors.erase(sector);
    }
    if (status.ok()) node_->on_disk.resize(node_->bytes.size());
    return status;
  }

  absl::Status Reserve(int64_t /*offset*/, int64_t /*bytes*/, int64_t spare) override {
    return owner_.Before("reserve", path(), spare);
  }

  absl::StatusOr<bool> TryToLock(bool /*exclusive*/) override {
    HASHERY_RETURN_IF_ERROR(owner_.Before("lock", path()));
    const std::lock_guard lock(owner_.mutex_);
    if (!node_->lock.expired()) return false;
    node_->lock = held_ = std::make_shared<bool>();
    return true;
  }

  bool IsUnlinked() override { return false; }

 private:
  FakeFileSystem& owner_;
  const NodePtr node_;
  std::shared_ptr<void> held_;
};

FakeFileSystem::FakeFileSystem() : root_(std::make_shared<Node>(Node{.is_directory = true})) {}
FakeFileSystem::~FakeFileSystem() = default;

void FakeFileSystem::SetHook(Hook hook) {
  const std::lock_guard lock(mutex_);
  hook_ = std::move(hook);
}

void FakeFileSystem::SetState(const DiskState& state) {
  const std::lock_guard lock(mutex_);
  state_ = state;
}

// A timer calls it, so it passes no hook: that would change the number of each later call.
absl::StatusOr<DiskState> FakeFileSystem::Examine(const std::string& path) {
  const std::lock_guard lock(mutex_);
  HASHERY_RETURN_IF_ERROR(Find(path).status());
  return state_;
}

absl::Status FakeFileSystem::Before(const std::string& verb, const std::string& path,
                                    int64_t spare) const {
  std::unique_lock lock(mutex_);
  const Hook hook = hook_;
  lock.unlock();
  return hook ? hook({verb, path, spare}) : absl::OkStatus();
}

std::unique_ptr<FakeFileSystem> FakeFileSystem::Copy(std::mt19937* random) const {
  std::map<NodePtr, NodePtr> copies = {{nullptr, nullptr}};
  const std::function<void(NodePtr&)> replace_by_copy = [&](NodePtr& node) {
    const auto [known, is_new] = copies.try_emplace(node);
    if (is_new) known->second = std::make_shared<Node>(*node);
    node = known->second;
    if (!is_new) return;
    node->lock.reset();
    if (random != nullptr) node->CutPower(*random);
    for (auto& entry : node->entries) replace_by_copy(entry.second);
    for (auto& entry : node->entries_on_disk) replace_by_copy(entry.second);
    for (auto& link : node->unflushed_links) replace_by_copy(link.second);
  };
  auto copy = std::make_unique<FakeFileSystem>();
  const std::lock_guard lock(mutex_);
  replace_by_copy(copy->root_ = root_);
  return copy;
}

std::unique_ptr<FakeFileSystem> FakeFileSystem::AfterKill() const { return Copy(nullptr); }

std::unique_ptr<FakeFileSystem> FakeFileSystem::AfterPowerCut(uint32_t seed) const {
  std::mt19937 random(seed);
  return Copy(&random);
}

std::map<std::string, std::string> FakeFileSystem::Contents() const {
  std::map<std::string, std::string> files;
  const std::function<void(const std::string&, const Node&)> add = [&](const std::string& path,
                                                                       const Node& node) {
    if (!node.is_directory) files[path] = node.bytes;
    for (const auto& [name, child] : node.entries) add(absl::StrCat(path, "/", name), *child);
  };
  const std::lock_guard lock(mutex_);
  add("", *root_);
  return files;
}

void FakeFileSystem::Overwrite(const std::string& path, const std::string& bytes) {
  const std::lock_guard lock(mutex_);
  const NodePtr node = Find(path).value();
  node->bytes = node->on_disk = bytes;
}

absl::StatusOr<FakeFileSystem::NodePtr> FakeFileSystem::Find(const std::string& path) const {
  NodePtr node = root_;
  for (const auto& name : std::filesystem::path(path).lexically_normal().relative_path()) {
    if (name.empty()) continue;
    const auto entry = node->entries.find(name);
    if (entry == node->entries.end()) return absl::NotFoundError("there is no " + path);
    node = entry->second;
  }
  return node;
}

absl::Status FakeFileSystem::Link(const std::string& path, const NodePtr& node) {
  const std::filesystem::path parts(path);
  HASHERY_ASSIGN_OR_RETURN(const NodePtr directory, Find(parts.parent_path()));
  Node::Link(directory->entries, parts.filename(), node);
  directory->unflushed_links.emplace_back(parts.filename(), node);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<File>> FakeFileSystem::Open(const std::string& path, OpenMode mode) {
  HASHERY_RETURN_IF_ERROR(Before(mode == OpenMode::kRead ? "read" : "open", path));
  const std::lock_guard lock(mutex_);
  if (mode >= OpenMode::kUpdateOrCreate && !Find(path).ok()) {
    HASHERY_RETURN_IF_ERROR(Link(path, std::make_shared<Node>()));
  }
  HASHERY_ASSIGN_OR_RETURN(const NodePtr node, Find(path));
  if (mode == OpenMode::kCreateEmpty) node->bytes.clear();
  return std::make_unique<OpenFile>(*this, path, node);
}

absl::StatusOr<std::vector<std::string>> FakeFileSystem::List(const std::string& directory) {
  HASHERY_RETURN_IF_ERROR(Before("list", directory));
  const std::lock_guard lock(mutex_);
  HASHERY_ASSIGN_OR_RETURN(const NodePtr node, Find(directory));
  std::vector<std::string> names;
  for (const auto& entry : node->entries) names.push_back(entry.first);
  return names;
}

absl::Status FakeFileSystem::MakeDirectory(const std::string& path) {
  HASHERY_RETURN_IF_ERROR(Before("mkdir", path));
  const std::lock_guard lock(mutex_);
  if (Find(path).ok()) return absl::OkStatus();
  return Link(path, std::make_shared<Node>(Node{.is_directory = true}));
}

absl::Status FakeFileSystem::Rename(const std::string& from, const std::string& to) {
  HASHERY_RETURN_IF_ERROR(Before("rename", from));
  const std::lock_guard lock(mutex_);
  HASHERY_ASSIGN_OR_RETURN(const NodePtr node, Find(from));
  return Link(to, node);
}

absl::Status FakeFileSystem::Remove(const std::string& path) {
  HASHERY_RETURN_IF_ERROR(Before("remove", path));
  const std::lock_guard lock(mutex_);
  HASHERY_ASSIGN_OR_RETURN(const NodePtr node, Find(path));
  if (!node->entries.empty()) return absl::UnavailableError(path + " is not empty");
  return Link(path, nullptr);
}

absl::Status FakeFileSystem::SyncDirectory(const std::string& path) {
  HASHERY_RETURN_IF_ERROR(Before("syncdir", path));
  const std::lock_guard lock(mutex_);
  HASHERY_ASSIGN_OR_RETURN(const NodePtr node, Find(path));
  node->entries_on_disk = node->entries;
  node->unflushed_links.clear();
  return absl::OkStatus();
}

}  // namespace hashery
