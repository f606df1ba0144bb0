// Times cuCollections' static_map by the method of hashery-bench: random distinct 64-bit keys on
// the device, queries in shuffled order, the host's clock until the stream is idle, and the median
// of seven runs after one to warm up. Each figure is the best of several settings of the map.
// scripts/build_peers.sh builds it.

#include <cuda_runtime.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cuco/static_map.cuh>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace hashery::peers {

constexpr int kKeyBits = 26;
constexpr int64_t kKeys = int64_t{1} << kKeyBits;
constexpr int64_t kBatch = int64_t{1} << 20;
constexpr int kRepeats = 7;
constexpr int kBlockThreads = 256;
constexpr int kBlocks = kKeys / kBlockThreads;

// One-to-one, so distinct numbers give distinct keys. They are the keys of hashery-bench.
__host__ __device__ constexpr uint64_t KeyOf(int64_t number) {
  uint64_t x = static_cast<uint64_t>(number) + 1;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// The map reserves two keys and a value. Only numbers from 0 up are used, so none of them comes.
constexpr uint64_t kEmptyKey = KeyOf(-1);
constexpr uint64_t kErasedKey = KeyOf(-2);
constexpr uint64_t kNoValue = ~uint64_t{0};

// A permutation of the numbers below kKeys: each step is one-to-one on kKeyBits bits.
__device__ int64_t Shuffle(int64_t i) {
  auto x = static_cast<uint64_t>(i);
  for (int round = 0; round < 3; ++round) {
    x = (x * 0x9e3779b1 + 1) & (kKeys - 1);
    x ^= x >> (kKeyBits / 2);
  }
  return static_cast<int64_t>(x);
}

__device__ int64_t ThreadIndex() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__global__ void MakeKeys(uint64_t* in_order, uint64_t* shuffled, uint64_t* absent) {
  const int64_t i = ThreadIndex();
  in_order[i] = KeyOf(i);
  shuffled[i] = KeyOf(Shuffle(i));
  absent[i] = KeyOf(kKeys + Shuffle(i));
}

__global__ void CountWrongValues(const uint64_t* values, bool present, unsigned long long* wrong) {
  const int64_t i = ThreadIndex();
  if (values[i] != (present ? static_cast<uint64_t>(Shuffle(i)) : kNoValue)) atomicAdd(wrong, 1ULL);
}

// A key's value is its position, as in an id map, which spares the insert an array of values.
struct PairAt {
  const uint64_t* keys;

  __host__ __device__ cuco::pair<uint64_t, uint64_t> operator()(int64_t i) const {
    return {keys[i], static_cast<uint64_t>(i)};
  }
};

void Check(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return;
  throw std::runtime_error(std::string(action) + ": " + cudaGetErrorString(error));
}

// Everything runs on the default stream. The map does not check its own launches.
void Wait() {
  Check(cudaGetLastError(), "launching a kernel");
  Check(cudaStreamSynchronize(nullptr), "running a kernel");
}

template <typename T>
using DeviceArray = std::unique_ptr<T, cudaError_t (*)(void*)>;

template <typename T>
DeviceArray<T> Allocate(int64_t count) {
  void* memory = nullptr;
  Check(cudaMalloc(&memory, count * sizeof(T)), "allocating device memory");
  return {static_cast<T*>(memory), cudaFree};
}

double MedianSeconds(const std::function<void()>& work, const std::function<void()>& prepare) {
  std::vector<double> times;
  for (int i = 0; i <= kRepeats; ++i) {
    prepare();
    Wait();
    const auto start = std::chrono::steady_clock::now();
    work();
    Wait();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (i > 0) times.push_back(time.count());
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

struct Figure {
  std::string name;
  double rate;  // Billions of keys a second.
  std::string setting;
};

class Bench {
 public:
  Bench() {
    MakeKeys<<<kBlocks, kBlockThreads>>>(in_order_.get(), shuffled_.get(), absent_.get());
    Wait();
  }

  // 32-bit slot numbers spare the map a 64-bit division for each key.
  template <typename Probing, int kBucketSlots, typename Size = uint32_t>
  void Measure() {
    using Map = cuco::static_map<uint64_t, uint64_t, cuco::extent<Size>, cuda::thread_scope_device,
                                 cuda::std::equal_to<uint64_t>, Probing,
                                 cuco::cuda_allocator<cuco::pair<uint64_t, uint64_t>>,
                                 cuco::storage<kBucketSlots>>;
    setting_ = cuco::is_double_hashing<Probing>::value ? "double hashing" : "linear probing";
    setting_ += ", group " + std::to_string(Probing::cg_size) + ", bucket " +
                std::to_string(kBucketSlots) + ", " + std::to_string(8 * sizeof(Size)) +
                "-bit extent";
    MeasureAtLoad<Map>("cuco.", 0.5, true);
    MeasureAtLoad<Map>("cuco.load_90.", 0.9, false);
  }

  const std::vector<Figure>& figures() const { return figures_; }

 private:
  template <typename Map>
  void MeasureAtLoad(const std::string& prefix, double load, bool with_batches_and_erase) {
    using Size = typename Map::size_type;
    Map map(cuco::extent<Size>{static_cast<Size>(kKeys / load)},
            cuco::empty_key<uint64_t>{kEmptyKey}, cuco::empty_value<uint64_t>{kNoValue},
            cuco::erased_key<uint64_t>{kErasedKey});
    const auto pairs = thrust::make_transform_iterator(thrust::counting_iterator<int64_t>(0),
                                                       PairAt{in_order_.get()});
    const auto clear = [&] { map.clear_async(); };
    // The host does not wait between batches, which is the map's best case.
    const auto insert = [&](int64_t batch) {
      for (int64_t at = 0; at < kKeys; at += batch) {
        map.insert_async(pairs + at, pairs + at + batch);
      }
    };
    const auto find = [&](const uint64_t* keys) {
      map.find_async(keys, keys + kKeys, values_.get());
    };
    const auto expect = [&](const std::string& name, const uint64_t* keys, bool present) {
      Check(cudaMemset(values_.get(), 0x55, kKeys * sizeof(uint64_t)), "spoiling old results");
      find(keys);
      ExpectValues(prefix + name, present);
    };

    Time(prefix + "insert", [&] { insert(kKeys); }, clear);
    expect("insert", shuffled_.get(), true);
    Time(prefix + "find_miss", [&] { find(absent_.get()); });
    ExpectValues(prefix + "find_miss", false);
    Time(prefix + "find_hit", [&] { find(shuffled_.get()); });
    ExpectValues(prefix + "find_hit", true);
    if (!with_batches_and_erase) return;

    Time(prefix + "insert_in_batches_of_1m", [&] { insert(kBatch); }, clear);
    expect("insert_in_batches_of_1m", shuffled_.get(), true);
    const auto refill = [&] {
      clear();
      insert(kKeys);
    };
    const uint64_t* doomed = shuffled_.get();
    Time(prefix + "erase", [&] { map.erase_async(doomed, doomed + kKeys); }, refill);
    expect("erase", shuffled_.get(), false);
  }

  void Time(
      const std::string& name, const std::function<void()>& work,
      const std::function<void()>& prepare = [] {}) {
    const Figure figure{name, kKeys / MedianSeconds(work, prepare) / 1e9, setting_};
    const auto best = std::find_if(figures_.begin(), figures_.end(),
                                   [&](const Figure& other) { return other.name == name; });
    if (best == figures_.end()) {
      figures_.push_back(figure);
    } else if (figure.rate > best->rate) {
      *best = figure;
    }
  }

  void ExpectValues(const std::string& name, bool present) {
    unsigned long long wrong = 0;
    Check(cudaMemset(wrong_.get(), 0, sizeof(wrong)), "clearing a count");
    CountWrongValues<<<kBlocks, kBlockThreads>>>(values_.get(), present, wrong_.get());
    Wait();
    Check(cudaMemcpy(&wrong, wrong_.get(), sizeof(wrong), cudaMemcpyDeviceToHost),
          "reading a count");
    if (wrong == 0) return;
    throw std::runtime_error(name + " gave " + std::to_string(wrong) + " wrong values with " +
                             setting_);
  }

  DeviceArray<uint64_t> in_order_ = Allocate<uint64_t>(kKeys);
  DeviceArray<uint64_t> shuffled_ = Allocate<uint64_t>(kKeys);
  DeviceArray<uint64_t> absent_ = Allocate<uint64_t>(kKeys);
  DeviceArray<uint64_t> values_ = Allocate<uint64_t>(kKeys);
  DeviceArray<unsigned long long> wrong_ = Allocate<unsigned long long>(1);
  std::string setting_;
  std::vector<Figure> figures_;
};

void PrintReport(const char* device_description, const std::vector<Figure>& figures) {
  std::printf("{\n  \"version\": \"%s\",\n  \"device\": \"cuda:0\",\n", PEER_VERSION);
  std::printf("  \"device_description\": \"%s\",\n", device_description);
  std::printf("  \"keys\": %lld,\n  \"repeats\": %d,\n  \"figures\": {\n",
              static_cast<long long>(kKeys), kRepeats);
  for (const Figure& figure : figures) {
    std::fprintf(stderr, "%-48s %10.4g G/s  %s\n", figure.name.c_str(), figure.rate,
                 figure.setting.c_str());
    std::printf("    \"%s\": {\"value\": %.6g, \"unit\": \"G/s\", \"setting\": \"%s\"}%s\n",
                figure.name.c_str(), figure.rate, figure.setting.c_str(),
                &figure == &figures.back() ? "" : ",");
  }
  std::printf("  }\n}\n");
}

template <int kGroupThreads>
using Linear = cuco::linear_probing<kGroupThreads, cuco::default_hash_function<uint64_t>>;
template <int kGroupThreads>
using Double = cuco::double_hashing<kGroupThreads, cuco::default_hash_function<uint64_t>>;

void Run() {
  cudaDeviceProp device{};
  Check(cudaGetDeviceProperties(&device, 0), "opening cuda:0");
  Bench bench;
  bench.Measure<Linear<4>, 1, size_t>();  // The map's own defaults.
  bench.Measure<Linear<1>, 1>();
  bench.Measure<Linear<1>, 2>();
  bench.Measure<Linear<2>, 1>();
  bench.Measure<Linear<2>, 2>();
  bench.Measure<Linear<4>, 1>();
  bench.Measure<Linear<4>, 2>();
  bench.Measure<Double<1>, 2>();
  bench.Measure<Double<2>, 2>();
  bench.Measure<Double<4>, 1>();
  bench.Measure<Double<4>, 2>();
  bench.Measure<Double<8>, 1>();
  PrintReport(device.name, bench.figures());
}

}  // namespace hashery::peers

int main(int argc, char** /*argv*/) {
  if (argc > 1) {
    std::fprintf(stderr, "Usage: cuco-bench > report.json\nTimes cuCollections on cuda:0.\n");
    return 2;
  }
  try {
    hashery::peers::Run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cuco-bench: %s\n", error.what());
    return 1;
  }
  return 0;
}
