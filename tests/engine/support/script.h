#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/engine/support/host.h"

namespace hashery {

// Calls to make one after another, with what each gives when nothing goes wrong.
class Script {
 public:
  struct Step {
    std::string what;
    std::function<std::future<Answer>(Host&)> send;
    // Whether making it again, once it has happened, gives the same answer and changes nothing.
    bool can_repeat = true;
    Answer answer = absl::UnknownError("it has not been made");
  };

  // Every kind of change to every kind of session.
  static Script OfEverything(Device& device, uint32_t seed, Durability durability);
  // The table "t" is created, and all the other steps write to it.
  static Script OfOneTable(Device& device, uint32_t seed, Durability durability, bool reuse_rows);
  // The same, and after its first 12 steps, columns come and go between the writes.
  static Script OfChangingColumns(Device& device, uint32_t seed, Durability durability);

  size_t size() const { return steps_.size(); }
  const Step& step(size_t number) const { return steps_[number]; }
  // The sessions once that many steps have been made.
  const Sessions& after(size_t steps) const { return states_[steps]; }

  Answer Run(Host& host, size_t number) const { return steps_[number].send(host).get(); }

 private:
  class Builder;

  std::vector<Step> steps_;
  std::vector<Sessions> states_;
};

}  // namespace hashery
