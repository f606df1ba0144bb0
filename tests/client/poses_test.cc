#include "client/formats/poses.h"

#include "tests/client/folder_test.h"

namespace hashery::formats {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pointwise;

using PosesTest = FolderTest;

TEST_F(PosesTest, EachFormGivesTheSameMatrix) {
  for (const char* text :
       {"0 -1 0 5 1 0 0 6 0 0 1 7.5\n", "0 -1 0 5 1 0 0 6 0 0 1 7.5 0 0 0 1",
        "  0 -1 0 5\n  1  0 0 6\n  0  0 1 7.5\n  0  0 0 1\n", "0,-1,0,5\n1,0,0,6\n0,0,1,7.5\n",
        "# trajectory\n# timestamp tx ty tz qx qy qz qw\n1.5 5 6 7.5 0 0 0.7071 0.7071\n",
        "#ground truth trajectory\n1.5 5 6 7.5 0 0 0.7071 0.7071\n#2.5 0 0 0 0 0 0 1\n",
        "#t x y z qw qx qy qz\n#run two\n1.5 5 6 7.5 0.7071 0 0 0.7071\n#end\n",
        "time,x,y,z,q0,q1,q2,q3\n1,5,6,7.5,0.7071,0,0,0.7071\n",
        "# format: t x y z qx qy qz qw\n1.5 5 6 7.5 0 0 0.7071 0.7071\n",
        "# format: t x y z qw qx qy qz\nt x y z qw qx qy qz\n1.5 5 6 7.5 0.7071 0 0 0.7071\n",
        "# one of the runs that were made today\n1.5 5 6 7.5 0 0 0.7071 0.7071\n",
        ",0,1,2,3,4,5,6,7,8,9,10,11\n0,0,-1,0,5,1,0,0,6,0,0,1,7.5\n",
        "0,1,2,3,4,5,6,7\n1.5,5,6,7.5,0,0,0.7071,0.7071\n",
        ("%time,field.header.stamp,field.header.frame_id,field.pose.position.x,"
         "field.pose.position.y,field.pose.position.z,field.pose.orientation.x,"
         "field.pose.orientation.y,field.pose.orientation.z,field.pose.orientation.w\n"
         "9,8,map,5,6,7.5,0,0,0.7071,0.7071\n"),
        "1.5\t5 6 7.5\t0 0 0.7071 0.7071\n",
        ("#timestamp [ns],p_RS_R_x [m],p_RS_R_y,p_RS_R_z,q_RS_w [],q_RS_x,q_RS_y,q_RS_z,note\n"
         "1403636580838555648,5,6,7.5,0.7071,0,0,0.7071,fine\n"),
        "\xef\xbb\xbfRun two\r\nQW;QX;QY;QZ;X;Y;Z;Stamp\r\n0,7071;0;0;0,7071;5;6;7,5;1,5\r\n"}) {
    ASSERT_OK_AND_ASSIGN(const Trajectory got, ReadPoses(File("poses.txt", text)));
    EXPECT_THAT(got.poses, ElementsAre(Pointwise(DoubleNear(1e-12),
                                                 Pose{0, -1, 0, 5, 1, 0, 0, 6, 0, 0, 1, 7.5})))
        << text;
  }
}

TEST_F(PosesTest, AQuaternionTurnsAboutItsAxisAndTumsTimesAreKept) {
  ASSERT_OK_AND_ASSIGN(const Trajectory got, ReadPoses(File("tum.txt",
                                                            "1305031102.175304 0 0 0 .5 .5 .5 .5\n"
                                                            "1305031102.211214 0 0 0 0 0 0 1\n")));
  EXPECT_THAT(got.times, ElementsAre(1305031102.175304, 1305031102.211214));
  EXPECT_THAT(got.poses[0], ElementsAre(0, 0, 1, 0, 1, 0, 0, 0, 0, 1, 0, 0));
  EXPECT_THAT(got.notes, IsEmpty());
}

TEST_F(PosesTest, TimesInAnotherUnitBecomeSeconds) {
  for (const char* text :
       {"#timestamp [ns],x,y,z,qw,qx,qy,qz\n2500000000,0,0,0,1,0,0,0\n",
        "sec,nsec,x,y,z,qx,qy,qz,qw\n2,500000000,0,0,0,0,0,0,1\n",
        "header.stamp.sec,header.stamp.nanosec,x,y,z,qx,qy,qz,qw\n2,500000000,0,0,0,0,0,0,1\n",
        "x y z qx qy qz qw time_ms\n0 0 0 0 0 0 1 2500\n",
        "%time,field.header.stamp,x,y,z,qx,qy,qz,qw\n7,2500000000,0,0,0,0,0,0,1\n"}) {
    ASSERT_OK_AND_ASSIGN(const Trajectory got, ReadPoses(File("poses.csv", text)));
    EXPECT_THAT(got.times, ElementsAre(2.5)) << text;
  }
}

TEST_F(PosesTest, TheClocksTimesBecomeSecondsWithoutAUnit) {
  for (const std::string time : {"1400000000500", "1400000000500000", "1400000000500000000"}) {
    for (const char* header : {"", "#timestamp x y z qx qy qz qw\n"}) {
      ASSERT_OK_AND_ASSIGN(const Trajectory got,
                           ReadPoses(File("poses.txt", header + time + " 0 0 0 0 0 0 1\n")));
      EXPECT_THAT(got.times, ElementsAre(1400000000.5)) << time;
    }
  }
}

TEST_F(PosesTest, OtherLargeTimesNeedTheirUnit) {
  const std::string path =
      File("poses.txt", "1400000000000 0 0 0 0 0 0 1\n1400500000000 0 0 0 0 0 0 1\n");
  EXPECT_THAT(ReadPoses(path), FailsWith(kInvalid, "--time-unit"));
  EXPECT_THAT(ReadPoses(path, {.ticks_a_second = 1e9}).value().times, ElementsAre(1400, 1400.5));
}

TEST_F(PosesTest, AFaultIsNamed) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "poses.txt: it holds no poses"},
           {"1 2 3 0 0 0 1", "line 1: got 7 fields, expected 12 (KITTI), 8 (TUM)"},
           {"0 0 0 0 0 0 0 1\n1 0 0 0 0 0", "line 2: got 6 fields, expected 8"},
           {"0 0 0 0 1 2 3 4", "line 1: got a quaternion of length 5.477"},
           {"0 nan 0 0 0 0 0 1", "line 1, field 2: got nan"},
           {"1 0 0 0\n0 1 0 0\n0 0 1 0\n5 6 7 1", "is the matrix transposed?"},
           {"1 0 0 0 1 0 0 0 1 5 6 7", "line 1: pose: got a matrix that stretches or shears"},
           {"t x y z q1 q2 q3 q4\n0 0 0 0 1 0 0 0", "rename its columns"},
           {"a,b,c,d,e,f,g,h\n0,0,0,0,1,0,0,0", "rename its columns"},
           {"# time x y z a b c d\n0 0 0 0 1 0 0 0", "rename its columns"},
           {"# format: t x y z qw qx qy qz\n0 0 0 0 1 0 0 0", "puts w before x"},
           {"# t x y z qw qx qy qz\n# run two\n0,0,0,0,1,0,0,0", "puts w before x"},
           {"# t [s] x [m] y [m] z [m] qw qx qy qz\n0 0 0 0 1 0 0 0", "puts w before x"},
           {"# quaternions are (w, x, y, z)\n0 0 0 0 1 0 0 0", "puts w before x"},
           {"t qw qx qy qz a b c\n0 1 0 0 0 0 0 0", "expected timestamp, tx, ty, tz"},
           {"1 0 0 0\n0 1 0 0\n", "the last matrix has 2 of its 4 rows"}}) {
    EXPECT_THAT(ReadPoses(File("poses.txt", text)), FailsWith(kInvalid, message));
  }
}

TEST_F(PosesTest, ALidarsPoseFollowsFromItsCameras) {
  ASSERT_OK_AND_ASSIGN(const Pose calibration,
                       ReadCalibration(File("calib.txt",
                                            "P0: 7 0 6 0 0 7 1 0 0 0 1 0\r\n"
                                            "Tr: 0 -1 0 0 0 0 -1 0 1 0 0 -0.5\r\n")));
  // The camera goes 10 ahead and turns right, with the lidar 0.5 behind it.
  EXPECT_THAT(LidarPose({0, 0, 1, 0, 0, 1, 0, 0, -1, 0, 0, 10}, calibration),
              Pointwise(DoubleNear(1e-12), Pose{0, 1, 0, 10.5, -1, 0, 0, 0.5, 0, 0, 1, 0}));
  EXPECT_THAT(ReadCalibration(File("calib.txt", "P0: 1 2 3\n")),
              FailsWith(kInvalid, "calib.txt: it has no line \"Tr:\""));
  EXPECT_THAT(ReadCalibration(File("calib.txt", "Tr: 1 2 3\n")),
              FailsWith(kInvalid, "expected 12 numbers"));
}

}  // namespace
}  // namespace hashery::formats
