#pragma once

// What docs/embeddings.md defines, one number at a time.

#include <cmath>
#include <map>
#include <optional>
#include <vector>

#include "engine/core/embedding.h"

namespace hashery {

using Vector = std::vector<float>;

struct ModelBags {
  std::vector<int64_t> keys;
  std::optional<std::vector<int64_t>> splits;
  std::optional<std::vector<float>> weights;
  std::optional<int64_t> padding;
  PoolMode mode = PoolMode::kSum;

  int64_t bag_count() const { return splits ? std::ssize(*splits) - 1 : std::ssize(keys); }
  // The positions of a bag's keys, without padding.
  std::vector<int64_t> Bag(int64_t bag) const {
    std::vector<int64_t> positions;
    const int64_t end = splits ? (*splits)[bag + 1] : bag + 1;
    for (int64_t at = splits ? (*splits)[bag] : bag; at < end; ++at) {
      if (keys[at] != padding) positions.push_back(at);
    }
    return positions;
  }
  float Weight(int64_t at) const { return weights ? (*weights)[at] : 1; }
};

// `vectors` has one for each key.
inline Vector ModelPool(const ModelBags& bags, const Vector& vectors, int64_t width) {
  Vector pooled;
  for (int64_t bag = 0; bag < bags.bag_count(); ++bag) {
    const std::vector<int64_t> positions = bags.Bag(bag);
    for (int64_t j = 0; j < width; ++j) {
      float sum = 0;
      for (const int64_t at : positions) sum += bags.Weight(at) * vectors[at * width + j];
      const bool divides = bags.mode == PoolMode::kMean && !positions.empty();
      pooled.push_back(divides ? sum / static_cast<float>(positions.size()) : sum);
    }
  }
  return pooled;
}

inline std::map<int64_t, Vector> ModelSums(const ModelBags& bags, const Vector& gradients,
                                           int64_t width) {
  constexpr size_t kGroup = 128;
  std::map<int64_t, std::vector<std::pair<float, int64_t>>> terms;
  for (int64_t bag = 0; bag < bags.bag_count(); ++bag) {
    const std::vector<int64_t> positions = bags.Bag(bag);
    for (const int64_t at : positions) {
      const float share = 1 / static_cast<float>(positions.size());
      terms[bags.keys[at]].emplace_back(bags.mode == PoolMode::kMean ? share : bags.Weight(at),
                                        bag);
    }
  }
  std::map<int64_t, Vector> sums;
  for (const auto& [key, own] : terms) {
    Vector& sum = sums[key] = Vector(width);
    for (int64_t j = 0; j < width; ++j) {
      for (size_t first = 0; first < own.size(); first += kGroup) {
        float group = 0;
        for (size_t at = first; at < std::min(own.size(), first + kGroup); ++at) {
          group += own[at].first * gradients[own[at].second * width + j];
        }
        sum[j] += group;
      }
    }
  }
  return sums;
}

inline float ModelMeanOfSquares(const Vector& g) {
  Vector partial(32);
  for (size_t first = 0; first < g.size(); first += 4) {
    float piece = 0;
    for (size_t j = first; j < std::min(g.size(), first + 4); ++j) piece += g[j] * g[j];
    partial[first / 4 % 32] += piece;
  }
  for (size_t half = 16; half > 0; half /= 2) {
    for (size_t j = 0; j < half; ++j) partial[j] += partial[j + half];
  }
  return partial[0] / static_cast<float>(g.size());
}

// Changes the vector and its state, before any rounding to 16 bits.
inline void ModelRule(const UpdateRule& rule, int64_t step, Vector g, Vector& w,
                      std::vector<Vector>& state) {
  const auto narrow = [](double x) { return static_cast<float>(x); };
  float rate = std::visit([&](const auto& each) { return narrow(each.lr); }, rule);
  const float decay = std::visit([&](const auto& each) { return narrow(each.weight_decay); }, rule);
  for (size_t j = 0; j < g.size(); ++j) g[j] += decay * w[j];
  if (const auto* row_wise = std::get_if<RowWiseAdagrad>(&rule)) {
    state[0][0] += ModelMeanOfSquares(g);
    for (float& x : g) x /= std::sqrt(state[0][0]) + narrow(row_wise->eps);
  } else if (const auto* adagrad = std::get_if<Adagrad>(&rule)) {
    for (size_t j = 0; j < g.size(); ++j) {
      state[0][j] += g[j] * g[j];
      g[j] /= std::sqrt(state[0][j]) + narrow(adagrad->eps);
    }
  } else if (const auto* adam = std::get_if<Adam>(&rule)) {
    rate = narrow(adam->lr * std::sqrt(1 - std::pow(adam->beta2, step)) /
                  (1 - std::pow(adam->beta1, step)));
    for (size_t j = 0; j < g.size(); ++j) {
      state[0][j] += (g[j] - state[0][j]) * narrow(1 - adam->beta1);
      state[1][j] += (g[j] * g[j] - state[1][j]) * narrow(1 - adam->beta2);
      g[j] = state[0][j] / (std::sqrt(state[1][j]) + narrow(adam->eps));
    }
  }
  for (size_t j = 0; j < g.size(); ++j) w[j] -= rate * g[j];
}

}  // namespace hashery
