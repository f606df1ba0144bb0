#pragma once

#include <deque>
#include <memory>
#include <thread>

#include "tests/engine/support/calls.h"
#include "tests/engine/support/devices.h"
#include "tests/engine/support/host.h"
#include "tests/status_matchers.h"

namespace hashery {

// A host on a disk that can lose power.
class RestartingHost : public OnEveryDevice {
 protected:
  void TearDown() override {
    host_.reset();
    OnEveryDevice::TearDown();
  }

  Host& Start(const RuntimeOptions& options = {}) {
    host_.reset();
    host_ = Host::Start(device(), *disk_, options).value();
    return *host_;
  }

  Host& StartOn(std::unique_ptr<FakeFileSystem> disk, const RuntimeOptions& options = {}) {
    host_.reset();
    disk_ = std::move(disk);
    return Start(options);
  }

  Host& CutPowerAndStart(const RuntimeOptions& options = {}) {
    return StartOn(disk_->AfterPowerCut(++seed_), options);
  }

  void Stop() { host_.reset(); }
  FakeFileSystem& disk() { return *disk_; }
  Host& host() { return *host_; }

  void Create(const std::string& name, TableSpec spec = {{DType::kInt64}}) {
    ASSERT_OK(host().Create({name, SessionSpec::Of(spec)}));
  }

  std::future<Answer> Send(Verb verb, const std::string& name, std::vector<int64_t> keys,
                           const RequestId& id = {}) {
    return host().Send(TableRequest{.verb = verb,
                                    .name = name,
                                    .keys = TensorView::Of(keys_.emplace_back(std::move(keys))),
                                    .id = id});
  }

  int64_t SizeOf(const std::string& name) { return host().runtime().Describe(name)->size; }

  // Returns when the device has run that many of the session's requests.
  void WaitForRequests(const std::string& name, int64_t count) {
    while (host().runtime().Describe(name)->counters.requests < count) std::this_thread::yield();
  }

 private:
  std::unique_ptr<FakeFileSystem> disk_ = std::make_unique<FakeFileSystem>();
  std::deque<std::vector<int64_t>> keys_;
  std::unique_ptr<Host> host_;
  uint32_t seed_ = 0;
};

}  // namespace hashery
