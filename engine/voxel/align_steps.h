#pragma once

// The second half of each iteration of a registration: the pairs of surfaces are summed into the
// equations of one Gauss-Newton step, which is then solved and taken. The sums follow a tree that
// depends only on the number of pairs, so every device gives the same bits.
//
// A small motion is six numbers: a turn about the pivot, as a rotation vector, and then a shift.

#include <cstdint>

#include "engine/voxel/surface_steps.h"

namespace hashery::grid_steps {

using Motion = std::array<double, 6>;

// A symmetric matrix, as its lower triangle row by row.
template <int kSize>
struct Symmetric {
  using Vector = std::array<double, kSize>;

  std::array<double, kSize*(kSize + 1) / 2> entries;

  HASHERY_HOST_DEVICE static int PlaceOf(int a, int b) {
    return a >= b ? a * (a + 1) / 2 + b : b * (b + 1) / 2 + a;
  }
  HASHERY_HOST_DEVICE double operator()(int a, int b) const { return entries[PlaceOf(a, b)]; }
  HASHERY_HOST_DEVICE double& operator()(int a, int b) { return entries[PlaceOf(a, b)]; }

  // Adds the outer product of two vectors, made symmetric.
  HASHERY_HOST_DEVICE void AddProduct(const Vector& u, const Vector& v) {
    HASHERY_UNROLL
    for (int a = 0; a < kSize; ++a) {
      HASHERY_UNROLL
      for (int b = 0; b <= a; ++b) (*this)(a, b) += (u[a] * v[b] + u[b] * v[a]) / 2;
    }
  }
  HASHERY_HOST_DEVICE Symmetric Plus(double factor, const Symmetric& other) const {
    Symmetric sum = *this;
    for (size_t k = 0; k < entries.size(); ++k) sum.entries[k] += factor * other.entries[k];
    return sum;
  }
  HASHERY_HOST_DEVICE double Between(const Vector& u, const Vector& v) const {
    double sum = 0;
    HASHERY_UNROLL
    for (int a = 0; a < kSize; ++a) {
      HASHERY_UNROLL
      for (int b = 0; b < kSize; ++b) sum += u[a] * (*this)(a, b) * v[b];
    }
    return sum;
  }

  // Divides `x` by the matrix, by elimination. False unless the matrix is positive definite.
  HASHERY_HOST_DEVICE bool Solve(Vector& x) const {
    Symmetric rest = *this;
    Vector inverses;
    HASHERY_UNROLL
    for (int k = 0; k < kSize; ++k) {
      if (!(rest(k, k) > 0)) return false;
      inverses[k] = 1 / rest(k, k);
      HASHERY_UNROLL
      for (int a = k + 1; a < kSize; ++a) {
        const double factor = rest(a, k) * inverses[k];
        x[a] -= factor * x[k];
        HASHERY_UNROLL
        for (int b = k + 1; b <= a; ++b) rest(a, b) -= factor * rest(b, k);
      }
    }
    HASHERY_UNROLL
    for (int k = kSize - 1; k >= 0; --k) {
      HASHERY_UNROLL
      for (int a = k + 1; a < kSize; ++a) x[k] -= rest(a, k) * x[a];
      x[k] *= inverses[k];
    }
    return true;
  }
};

// How each number of a small motion moves the point at `arm` along a direction.
HASHERY_HOST_DEVICE Motion EffectAlong(const Position& arm, const Position& direction) {
  const Position turn = Cross(arm, direction);
  return {turn[0], turn[1], turn[2], direction[0], direction[1], direction[2]};
}

// Weighted sums over points, from which follows how far any small motion moves them.
struct Extent {
  double weight;
  Position arms;
  Spread products;

  HASHERY_HOST_DEVICE void Add(const Position& arm, double own_weight) {
    weight += own_weight;
    arms = Plus(arms, Times(arm, own_weight));
    products = products + Spread::Along(arm) * own_weight;
  }

  // Between a motion and itself, this gives the weighted sum of the squares of the distances.
  HASHERY_HOST_DEVICE Symmetric<6> Travel() const {
    const auto& [xx, xy, xz, yy, yz, zz] = products.entries;
    const auto& [x, y, z] = arms;
    const double w = weight;
    return {{yy + zz,                          //
             -xy,     xx + zz,                 //
             -xz,     -yz,     xx + yy,        //
             0,       z,       -y,      w,     //
             -z,      0,       x,       0, w,  //
             y,       -x,      0,       0, 0, w}};
  }
};

// A pair under the present motion. Lengths are in edges.
struct MovedPair {
  Position arm;    // From the pivot to the scan's voxel.
  Position error;  // From its partner to it.
  Position own_normal;
  bool has_partner;
  bool planes_agree;
  double tolerance;  // The error at which a pair counts a quarter.

  HASHERY_HOST_DEVICE MovedPair(const SurfacePair& pair, const AlignmentStage& stage) {
    constexpr double kLeastCosine = 0.8;
    const Position p = Move(stage.alignment->motion, pair.own.centroid);
    const double per_edge = 1 / stage.edge;
    arm = Times(Minus(p, stage.alignment->pivot), per_edge);
    error = Times(Minus(p, pair.partner.centroid), per_edge);
    own_normal = Turn(stage.alignment->motion, pair.own.normal);
    has_partner = pair.nearest.row != kNoRow && pair.own.has_shape && pair.partner.has_shape;
    planes_agree = has_partner && pair.own.is_plane && pair.partner.is_plane &&
                   std::abs(Dot(own_normal, pair.partner.normal)) > kLeastCosine;
    tolerance = stage.radius * per_edge / 3;
  }

  // Geman and McClure's, which all but ignores a pair that is far apart.
  HASHERY_HOST_DEVICE double WeightAt(double squared_error) const {
    const double root = tolerance * tolerance / (tolerance * tolerance + squared_error);
    return root * root;
  }
};

// The normal equations of one step.
struct Equations {
  Symmetric<6> stiffness;
  Motion pull;
  Extent extent;
  double pairs;

  HASHERY_HOST_DEVICE static bool AreWanted(const AlignmentStage& stage) {
    return !stage.is_over();
  }

  HASHERY_HOST_DEVICE void Add(const SurfacePair& pair, const AlignmentStage& stage) {
    // Keeps a flat Gaussian from being trusted without bound along its normal.
    constexpr double kLeastVariance = 0.02;
    const MovedPair moved(pair, stage);
    if (!(stage.is_gaussian ? moved.has_partner : moved.planes_agree)) return;
    Spread metric = Spread::Along(pair.partner.normal);
    if (stage.is_gaussian) {
      const Spread both = (pair.partner.shape + pair.own.shape.TurnedBy(stage.alignment->motion))
                              .PlusDiagonal(kLeastVariance);
      metric = both.Adjugate() * (kLeastVariance / both.Determinant());
    }
    metric = metric * moved.WeightAt(Dot(moved.error, metric * moved.error) / metric.trace());

    const Motion own_pull = EffectAlong(moved.arm, metric * moved.error);
    const auto& [x, y, z] = moved.arm;
    // Where each number of a small motion takes the point.
    const std::array<Position, 6> ways = {
        {{0, -z, y}, {z, 0, -x}, {-y, x, 0}, {1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};
    HASHERY_UNROLL
    for (int a = 0; a < 6; ++a) {
      const Motion row = EffectAlong(moved.arm, a < 3 ? metric * ways[a] : metric.row(a - 3));
      HASHERY_UNROLL
      for (int b = 0; b <= a; ++b) stiffness(a, b) += row[b];
      pull[a] -= own_pull[a];
    }
    extent.Add(moved.arm, metric.trace());
    ++pairs;
  }
};

// What tells whether the final pose can be trusted, by either method. An inlier is a plane of the
// scan that lies on a plane of the grid.
struct Evidence {
  Symmetric<6> information;  // From the inliers whose planes are firm.
  // The same with one normal from each side. Noise in the normals, which would pass for
  // information, cancels out of it.
  Symmetric<6> agreed_information;
  Extent inliers;
  // The directions that the inliers face, and that all the scan's planes do.
  Symmetric<3> matched_normals;
  Symmetric<3> all_normals;
  double squared_errors;

  HASHERY_HOST_DEVICE static bool AreWanted(const AlignmentStage& /*stage*/) { return true; }

  HASHERY_HOST_DEVICE void Add(const SurfacePair& pair, const AlignmentStage& stage) {
    if (!pair.own.is_plane) return;
    const MovedPair moved(pair, stage);
    all_normals.AddProduct(moved.own_normal, moved.own_normal);
    const double error = Dot(moved.error, pair.partner.normal);
    if (!moved.planes_agree || !(std::abs(error) < moved.tolerance)) return;
    matched_normals.AddProduct(moved.own_normal, moved.own_normal);
    inliers.Add(moved.arm, 1);
    squared_errors += error * error;
    if (!pair.own.is_firm || !pair.partner.is_firm) return;
    const double side = Dot(moved.own_normal, pair.partner.normal) > 0 ? 1 : -1;
    const Motion effect = EffectAlong(moved.arm, pair.partner.normal);
    information.AddProduct(effect, effect);
    agreed_information.AddProduct(effect, EffectAlong(moved.arm, Times(moved.own_normal, side)));
  }
};

// Equations and Evidence are nothing but doubles, which the upper levels of the tree add as a list.
template <typename Sums>
inline constexpr int kTermsIn = sizeof(Sums) / sizeof(double);
template <typename Sums>
using TermsOf = std::array<double, kTermsIn<Sums>>;

// The lowest level of the tree. Of n elements, element i sums the pairs i, i + n, and so on.
template <typename Sums>
struct SumPairs {
  static constexpr int64_t kPairsEach = 2;

  AlignmentStage stage;
  double* terms;  // n of the first term, then n of the second.

  HASHERY_HOST_DEVICE int64_t elements() const { return CeilDiv(stage.sample.count, kPairsEach); }

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    if (!Sums::AreWanted(stage)) return;
    Sums sums{};
    for (int64_t at = i; at < stage.sample.count; at += elements()) {
      sums.Add(stage.pairs[stage.sample[at]], stage);
    }
    const auto own = BitCast<TermsOf<Sums>>(sums);
    HASHERY_UNROLL
    for (int k = 0; k < kTermsIn<Sums>; ++k) terms[k * elements() + i] = own[k];
  }
};

// A higher level: each term's list of `length` numbers becomes one of `groups`, in the same way.
struct SumTerms {
  const double* terms;
  int64_t length;
  int64_t groups;
  double* sums;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t group = i % groups;
    const double* first = terms + i / groups * length + group;
    sums[i] = AddInOrder(0, 0, CeilDiv(length - group, groups),
                         [&](int64_t k) { return first[k * groups]; });
  }
};

// One element, which ends the tree and takes the step.
struct TakeStep {
  static constexpr double kFewestPairs = 12;

  AlignmentStage stage;
  SumTerms top;      // With one group.
  double tolerance;  // The stage has settled once a step moves the voxels less, in edges.
  bool is_first;     // Of its stage.

  HASHERY_HOST_DEVICE void operator()(int64_t /*i*/, const Tile& tile) const {
    if (stage.is_over()) return;
    TermsOf<Equations> terms;
    for (int k = tile.thread; k < kTermsIn<Equations>; k += tile.size) top(k);
    WaitForTile(tile);
    if (tile.thread != 0) return;
    for (int k = 0; k < kTermsIn<Equations>; ++k) terms[k] = top.sums[k];
    Alignment alignment = *stage.alignment;
    Improve(BitCast<Equations>(terms), alignment);
    *stage.alignment = alignment;
  }

  HASHERY_HOST_DEVICE void Improve(const Equations& sums, Alignment& alignment) const {
    // Holds back a motion that the surfaces do not resist, such as along a lone plane.
    constexpr double kDamping = 1e-4;
    // In edges. Sums about a pivot that is further from the voxels lose too many digits.
    constexpr double kFarthestPivot = 1e4;
    ++alignment.iterations;
    if (is_first) {
      alignment.last_step = {};
      alignment.step_share = 1;
    }
    alignment.is_lost = sums.pairs < kFewestPairs;
    if (alignment.is_lost) return;
    const Position middle = Times(sums.extent.arms, 1 / sums.extent.weight);
    alignment.pivot = Plus(alignment.pivot, Times(middle, stage.edge));
    if (Dot(middle, middle) > kFarthestPivot * kFarthestPivot) return;

    const Symmetric<6> travel = sums.extent.Travel();
    Motion step = sums.pull;
    alignment.is_lost = !sums.stiffness.Plus(kDamping, travel).Solve(step);
    if (alignment.is_lost) return;
    const double travelled = travel.Between(step, step);
    if (travel.Between(step, alignment.last_step) < -travelled / 2) alignment.step_share /= 2;
    const double share = alignment.step_share;
    if (travelled * share * share < tolerance * tolerance * sums.extent.weight) {
      alignment.settled_stages = stage.number + 1;
    }

    const Position turn = Times({step[0], step[1], step[2]}, share);
    const Position shift = Plus(Times({step[3], step[4], step[5]}, share), Cross(turn, middle));
    alignment.last_step = {turn[0], turn[1], turn[2], shift[0], shift[1], shift[2]};
    const Position pivot = alignment.pivot;
    alignment.pivot = Plus(pivot, Times(shift, stage.edge));
    Pose& motion = alignment.motion;
    HASHERY_UNROLL
    for (int column = 0; column < 4; ++column) {
      const Position before = {motion[column], motion[4 + column], motion[8 + column]};
      const Position after = column < 3 ? Turned(before, turn)
                                        : Plus(Turned(Minus(before, pivot), turn), alignment.pivot);
      for (int axis = 0; axis < 3; ++axis) motion[4 * axis + column] = after[axis];
    }
  }

  // Cayley's rotation, which is a true one of nearly that angle and needs no sine.
  HASHERY_HOST_DEVICE static Position Turned(const Position& p, const Position& turn) {
    const Position across = Cross(turn, p);
    return Plus(
        p, Times(Plus(across, Times(Cross(turn, across), 0.5)), 1 / (1 + Dot(turn, turn) / 4)));
  }
};

}  // namespace hashery::grid_steps
