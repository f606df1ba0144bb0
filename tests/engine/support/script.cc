#include "tests/engine/support/script.h"

#include "tests/engine/support/calls.h"

namespace hashery {
namespace {

TableSpec Spec(Durability durability) {
  const Tensor seven{{DType::kInt16}, BytesOf<int16_t>({7})};
  return {.key = {DType::kInt64},
          .columns = {{"sum", {DType::kFloat32, {3}}}, {"tag", {DType::kInt16}, seven}},
          .durability = durability};
}

}  // namespace

// Makes each step as it is added, on a host with a perfect disk.
class Script::Builder {
 public:
  Builder(Device& device, uint32_t seed)
      : host_(Host::Start(device, files_).value()), random_(seed), calls_(Spec({}), seed, 60, 24) {
    script_.states_.emplace_back();
  }

  Script Finish() { return std::move(script_); }
  Host& host() { return *host_; }

  void AddBlocking(const std::string& what, const std::function<Answer(Host&)>& run,
                   bool can_repeat = true) {
    Add(
        what, [run](Host& host) { return std::async(std::launch::deferred, run, std::ref(host)); },
        can_repeat);
  }

  void Create(const std::string& name, const SessionSpec& spec) {
    AddBlocking("create " + name,
                [=, id = NextId()](Host& host) { return host.Create({name, spec, false, id}); });
  }

  void Clear(const std::string& name) {
    AddBlocking("clear " + name, [=, id = NextId()](Host& host) { return host.Clear(name, id); });
  }

  void Snapshot(const std::string& name) {
    AddBlocking("snapshot " + name, [=](Host& host) { return host.Snapshot(name); });
  }

  template <typename Upkeep>
  void Keep(const std::string& name, const Upkeep& verb) {
    Add("upkeep of " + name, [=](Host& host) { return host.Send({name}, verb); });
  }

  void AddColumn(const std::string& name, const ColumnSpec& column) {
    Add("add a column to " + name, [=, id = NextId()](Host& host) {
      return host.Send({name, id}, verbs::AddColumn{.column = column});
    });
  }

  void DropColumn(const std::string& name, const std::string& column) {
    Add("drop a column of " + name, [=, id = NextId()](Host& host) {
      return host.Send({name, id}, verbs::DropColumn{.column = column});
    });
  }

  // Half of the writes are long, since RandomCalls favours short ones.
  void Write(const std::string& name, Verb verb) {
    Call call = calls_.Next(verb);
    for (const bool is_long = random_() % 2 == 0; is_long && call.keys.size() < 80;) {
      call = calls_.Next(verb);
    }
    Add("write to " + name, [=, id = NextId()](Host& host) {
      TableRequest request = RequestFor(name, Spec({}), call);
      request.id = id;
      return host.Send(request);
    });
  }

  void Writes(const std::string& name, int count) {
    for (int i = 0; i < count; ++i) Write(name, i % 3 == 2 ? Verb::kErase : Verb::kInsert);
  }

  void Import(const std::string& name) {
    const int64_t end = host_->runtime().Describe(name)->end_row;
    const std::vector<int64_t> rows = {end + 1, end + 2, end + 5};
    const std::vector<int64_t> keys = {1000 + 3 * end, 1001 + 3 * end, 1002 + 3 * end};
    Add("import to " + name, [=, id = NextId()](Host& host) {
      return host.Send({name, id},
                       verbs::ImportRows{{TensorView::Of(rows), TensorView::Of(keys)}, end + 9});
    });
  }

  // Looks up keys of which some are new, and updates them. Adding the rule's state is a write of
  // its own, so the table must have it already.
  void Train(const std::string& name, const UpdateRule& rule) {
    std::vector<int64_t> keys(12);
    for (int64_t& key : keys) key = 5000 + static_cast<int64_t>(random_() % 10);
    const std::vector<int32_t> splits = {0, 5, 12};
    const std::vector<float> gradients = {1, -2, 3, 0.5F, 0.25F, -1};
    const auto bags = [](const auto& own_keys, const auto& own_splits) {
      return embedding::BagTensors{.keys = TensorView::Of(own_keys),
                                   .row_splits = TensorView::Of(own_splits),
                                   .column = "sum"};
    };
    // A repeat pools the vectors as they are by then, so only the status is compared.
    AddBlocking("pool " + name, [=, id = NextId()](Host& host) -> Answer {
      HASHERY_RETURN_IF_ERROR(
          host.Send({name, id}, verbs::Pool{{bags(keys, splits)}, /*insert=*/true}).get().status());
      return "";
    });
    Add("update " + name, [=, id = NextId()](Host& host) {
      return host.Send(
          {name, id}, verbs::Update{{bags(keys, splits)}, TensorView::Of(gradients, {2, 3}), rule});
    });
  }

  void InsertPoints(const std::string& name) {
    std::vector<float> points(100);
    for (float& x : points) x = static_cast<float>(random_() % 400) / 100 - 2;
    Add("insert points", [=, id = NextId()](Host& host) {
      return host.Send({name, id}, verbs::InsertPoints{TensorView::Of(points, {20, 5}),
                                                       {.time = static_cast<double>(id.sequence)}});
    });
  }

  // One voxel of one point, in a grid that has no features but votes.
  void MergeVoxels(const std::string& name, const GridSpec& source) {
    const std::vector<int32_t> cell = {static_cast<int32_t>(random_() % 2), 0, 0};
    std::vector<uint64_t> state(source.state_words());
    state.front() = state.back() = 1;
    state[5] = OrderedBits(7);
    Add("merge voxels", [=, id = NextId()](Host& host) {
      return host.Send({name, id},
                       verbs::MergeVoxels{TensorView::Of(cell, {1, 3}),
                                          TensorView::Of(state, {1, std::ssize(state)}), source});
    });
  }

  void EraseVoxels(const std::string& name) {
    Add("erase voxels", [=, id = NextId()](Host& host) {
      return host.Send({name, id}, verbs::EraseVoxels{.filter = {.outside = Sphere{{}, 2}}});
    });
  }

  void InsertScan(const std::string& name) {
    std::vector<float> points(30);
    for (float& x : points) x = static_cast<float>(random_() % 900) / 100 - 2;
    Add("insert a scan", [=, id = NextId()](Host& host) {
      return host.Send({name, id}, verbs::InsertScan{TensorView::Of(points, {10, 3})});
    });
  }

  void EraseCells(const std::string& name) {
    Add("erase cells", [=, id = NextId()](Host& host) {
      return host.Send({name, id}, verbs::EraseCells{{.outside = Box{{0, 0, 0}, {4, 9, 9}}}});
    });
  }

 private:
  RequestId NextId() { return {1 + random_() % 3, ++sequence_, 0}; }

  void Add(const std::string& what, std::function<std::future<Answer>(Host&)> send,
           bool can_repeat = true) {
    Step& step = script_.steps_.emplace_back(Step{what, std::move(send), can_repeat});
    step.answer = step.send(*host_).get();
    script_.states_.push_back(host_->DumpAll());
  }

  FakeFileSystem files_;
  const std::unique_ptr<Host> host_;
  std::mt19937 random_;
  RandomCalls calls_;
  uint64_t sequence_ = 0;
  Script script_;
};

Script Script::OfEverything(Device& device, uint32_t seed, Durability durability) {
  TableSpec evicting = Spec(durability);
  evicting.max_rows = 24;
  evicting.when_full = WhenFull::kEvict;
  evicting.track_changes = true;
  if (seed % 2 == 1) {
    evicting.max_rows = 12;
    evicting.evict_by = EvictBy::kFrequency;
    evicting.admit_after = 2;
    evicting.max_candidates = 16;
  }
  TableSpec lasting = Spec(durability);
  lasting.reuse_rows = false;
  lasting.ttl_seconds = 1e6;

  Builder add(device, seed);
  add.Create("a", SessionSpec::Of(evicting));
  add.Writes("a", 6);
  add.Train("a", Sgd{0.5});
  add.Snapshot("a");
  add.Writes("a", 3);
  add.Keep("a", verbs::Shrink());
  add.Create("b", SessionSpec::Of(lasting));
  add.Import("b");
  add.Keep("b", verbs::MoveColumn{.column = lasting.columns.front().name});
  add.AddColumn("b", StateColumns(Adagrad(), lasting.columns.front()).front());
  add.Train("b", Adagrad{0.5});
  add.Writes("b", 3);
  add.Keep("b", verbs::SetIndex{.index = IndexKind::kCuckoo});
  add.Create("g", SessionSpec::Of(GridSpec{.voxel_size = {1, 1, 2},
                                           .features = {{"m"}, {"l", FeatureRule::kMin}},
                                           .durability = durability}));
  add.InsertPoints("g");
  add.EraseVoxels("g");
  add.InsertPoints("g");
  const GridSpec labelled{.voxel_size = {1, 1, 1},
                          .features = {{"class", FeatureRule::kVote, 3}},
                          .durability = durability,
                          .covariance = true};
  add.Create("h", SessionSpec::Of(labelled));
  add.MergeVoxels("h", labelled);
  add.MergeVoxels("h", labelled);
  add.Create("o", SessionSpec::Of(OccupancySpec{.voxel_size = 1, .durability = durability}));
  add.InsertScan("o");
  add.EraseCells("o");
  add.InsertScan("o");
  add.AddBlocking("delete o", [](Host& host) { return host.Delete("o"); }, false);
  add.AddColumn("a", {"noise", {DType::kFloat16, {2}}, NormalDefault{.seed = 5}});
  add.DropColumn("a", "sum");
  add.AddColumn("a", Spec({}).columns.front());
  add.Writes("a", 1);
  const std::string backup = add.host().Backup("a").value();
  add.Keep("a", verbs::SetFrozen{.frozen = true});
  add.Keep("a", verbs::SetFrozen{.frozen = false});
  add.Clear("a");
  add.Writes("a", 1);
  add.AddBlocking("replace a by b", [](Host& host) { return host.Rename("b", "a"); }, false);
  add.AddBlocking("delete a", [](Host& host) { return host.Delete("a"); }, false);
  add.AddBlocking("restore over g", [=](Host& host) { return host.Restore("g", backup); }, false);
  add.Writes("g", 2);
  return add.Finish();
}

Script Script::OfOneTable(Device& device, uint32_t seed, Durability durability, bool reuse_rows) {
  TableSpec spec = Spec(durability);
  spec.reuse_rows = reuse_rows;
  if (seed % 3 == 0) spec.admit_after = 2;
  Builder add(device, seed);
  add.Create("t", SessionSpec::Of(spec));
  add.Writes("t", 12);
  add.Import("t");
  add.Writes("t", 3);
  add.Keep("t", verbs::Shrink());
  add.Writes("t", 12);
  return add.Finish();
}

Script Script::OfChangingColumns(Device& device, uint32_t seed, Durability durability) {
  TableSpec spec = Spec(durability);
  spec.track_changes = seed % 4 < 2;
  if (seed % 2 == 1) spec.columns.front().placement = Placement::kHost;
  Builder add(device, seed);
  add.Create("t", SessionSpec::Of(spec));
  add.Writes("t", 11);
  add.AddColumn("t", {"noise", {DType::kFloat64}, UniformDefault{.seed = seed}});
  add.Writes("t", 3);
  const ColumnSpec again = Spec({}).columns[seed % 2];
  add.DropColumn("t", again.name);
  add.AddColumn("t", again);
  add.Writes("t", 3);
  add.Keep("t", verbs::MoveColumn{.column = again.name});
  add.Keep("t",
           verbs::MoveColumn{.column = Spec({}).columns.front().name, .to = Placement::kDevice});
  add.AddColumn("t", {"more", {DType::kFloat32, {5}}, NormalDefault()});
  add.DropColumn("t", "noise");
  return add.Finish();
}

}  // namespace hashery
