#include "client/formats/poses.h"
#include "tests/fuzz/fuzz_target.h"

std::vector<std::string> hashery::fuzz::Seeds() {
  return {"0 -1 0 5 1 0 0 6 0 0 1 7.5\n",
          "1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n",
          "# timestamp tx ty tz qx qy qz qw\n1.5 5 6 7 0 0 0 1\n",
          "t;qw;qx;qy;qz;x;y;z\n0,5;1;0;0;0;5;6;7\n",
          "%time,field.header.stamp,position.x,y,z,q0,q1,q2,q3\n1,2,5,6,7,1,0,0,0\n",
          "1400000000500000 5 6 7 0 0 0 1\n",
          "P0: 1\nTr: 0 -1 0 0 0 0 -1 0 1 0 0 -0.5\n"};
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string path = hashery::fuzz::ScratchFile("input.txt", data, size);
  if (const auto calibration = hashery::formats::ReadCalibration(path); calibration.ok()) {
    hashery::fuzz::RequireOk(hashery::ValidatePose(*calibration));
  }
  const auto trajectory = hashery::formats::ReadPoses(path);
  if (!trajectory.ok()) return 0;
  hashery::fuzz::Require(!trajectory->poses.empty(), "there is a pose");
  for (const hashery::Pose& pose : trajectory->poses) {
    hashery::fuzz::RequireOk(hashery::InsertPointsOptions{.pose = pose}.Validate());
  }
  return 0;
}
