#pragma once

// The little linear algebra that grids need. It uses only operations that IEEE 754 rounds exactly,
// so that every device gives the same bits.

#include <array>
#include <cmath>

#include "engine/core/grid_spec.h"
#include "engine/core/host_device.h"

namespace hashery::grid_steps {

HASHERY_HOST_DEVICE double Dot(const Position& a, const Position& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}
HASHERY_HOST_DEVICE Position Cross(const Position& a, const Position& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}
HASHERY_HOST_DEVICE Position Plus(const Position& a, const Position& b) {
  return {a[0] + b[0], a[1] + b[1], a[2] + b[2]};
}
HASHERY_HOST_DEVICE Position Minus(const Position& a, const Position& b) {
  return {a[0] - b[0], a[1] - b[1], a[2] - b[2]};
}
HASHERY_HOST_DEVICE Position Times(const Position& a, double factor) {
  return {a[0] * factor, a[1] * factor, a[2] * factor};
}
HASHERY_HOST_DEVICE double Distance(const Position& a, const Position& b) {
  const Position d = Minus(a, b);
  return std::sqrt(Dot(d, d));
}

// A pose without its translation, and with it.
HASHERY_HOST_DEVICE Position Turn(const Pose& pose, const Position& p) {
  return {Dot({pose[0], pose[1], pose[2]}, p), Dot({pose[4], pose[5], pose[6]}, p),
          Dot({pose[8], pose[9], pose[10]}, p)};
}
HASHERY_HOST_DEVICE Position Move(const Pose& pose, const Position& p) {
  return Plus(Turn(pose, p), {pose[3], pose[7], pose[11]});
}

// A symmetric 3x3 matrix, such as a covariance: xx, xy, xz, yy, yz and zz.
struct Spread {
  std::array<double, 6> entries;

  // The two axes of an entry.
  HASHERY_HOST_DEVICE static int RowOf(int entry) { return entry < 3 ? 0 : (entry < 5 ? 1 : 2); }
  HASHERY_HOST_DEVICE static int ColumnOf(int entry) {
    return entry < 3 ? entry : (entry == 3 ? 1 : 2);
  }
  // The outer product of a vector with itself.
  HASHERY_HOST_DEVICE static Spread Along(const Position& v) {
    return {{v[0] * v[0], v[0] * v[1], v[0] * v[2], v[1] * v[1], v[1] * v[2], v[2] * v[2]}};
  }

  HASHERY_HOST_DEVICE Position row(int axis) const {
    const auto& e = entries;
    if (axis == 0) return {e[0], e[1], e[2]};
    return axis == 1 ? Position{e[1], e[3], e[4]} : Position{e[2], e[4], e[5]};
  }
  HASHERY_HOST_DEVICE double trace() const { return entries[0] + entries[3] + entries[5]; }
  HASHERY_HOST_DEVICE Position operator*(const Position& v) const {
    return {Dot(row(0), v), Dot(row(1), v), Dot(row(2), v)};
  }
  HASHERY_HOST_DEVICE Spread operator*(double factor) const {
    Spread scaled = *this;
    for (double& entry : scaled.entries) entry *= factor;
    return scaled;
  }
  HASHERY_HOST_DEVICE Spread operator+(const Spread& other) const {
    Spread sum = *this;
    for (int k = 0; k < 6; ++k) sum.entries[k] += other.entries[k];
    return sum;
  }
  HASHERY_HOST_DEVICE Spread PlusDiagonal(double added) const {
    return *this + Spread{{added, 0, 0, added, 0, added}};
  }
  // The inverse, times the determinant.
  HASHERY_HOST_DEVICE Spread Adjugate() const {
    const Position x = Cross(row(1), row(2)), y = Cross(row(2), row(0)), z = Cross(row(0), row(1));
    return {{x[0], x[1], x[2], y[1], y[2], z[2]}};
  }
  HASHERY_HOST_DEVICE double Determinant() const { return Dot(row(0), Cross(row(1), row(2))); }

  // The covariance of the same points, after a pose or after each axis is stretched.
  HASHERY_HOST_DEVICE Spread TurnedBy(const Pose& pose) const {
    const Position x = Turn(pose, *this * Position{pose[0], pose[1], pose[2]});
    const Position y = Turn(pose, *this * Position{pose[4], pose[5], pose[6]});
    const Position z = Turn(pose, *this * Position{pose[8], pose[9], pose[10]});
    return {{x[0], x[1], x[2], y[1], y[2], z[2]}};
  }
  HASHERY_HOST_DEVICE Spread StretchedBy(const Position& factors) const {
    Spread stretched = Along(factors);
    for (int k = 0; k < 6; ++k) stretched.entries[k] *= entries[k];
    return stretched;
  }
};

// The plane that fits a covariance best.
struct PlaneFit {
  Position normal{};     // Its largest component is positive. Zeros if there is no such plane.
  double thickness = 0;  // The variance along the normal, which is the lowest eigenvalue.
  double width = 0;      // The middle eigenvalue.
};

HASHERY_HOST_DEVICE PlaneFit FitPlane(const Spread& covariance) {
  const double trace = covariance.trace();
  if (!(trace > 0)) return {};
  // The eigenvalues of `unit` are the roots of x^3 - x^2 + pairs x - product. From 0, Newton's
  // method rises to the lowest.
  const Spread unit = covariance * (1 / trace);
  const double pairs = unit.Adjugate().trace(), product = unit.Determinant();
  double lowest = 0;
  for (int round = 0; round < 40; ++round) {
    const double slope = (3 * lowest - 2) * lowest + pairs;
    const double rise = (product - ((lowest - 1) * lowest + pairs) * lowest) / slope;
    if (!(slope > 0 && rise > 1e-13)) break;
    lowest += rise;
  }
  const double half_of_others = (1 - lowest) / 2;
  const double gap = half_of_others * half_of_others - (pairs - lowest * (1 - lowest));
  const double middle = half_of_others - (gap > 0 ? std::sqrt(gap) : 0);

  // Each row of this is a multiple of the normal, and the longest is the most precise.
  const Spread rows = unit.PlusDiagonal(-lowest).Adjugate();
  const auto& e = rows.entries;
  const Position normal = rows.row(e[0] >= e[3] && e[0] >= e[5] ? 0 : (e[3] >= e[5] ? 1 : 2));
  const double length = std::sqrt(Dot(normal, normal));
  return {length > 0 ? Times(normal, 1 / length) : Position{}, lowest * trace, middle * trace};
}

}  // namespace hashery::grid_steps
