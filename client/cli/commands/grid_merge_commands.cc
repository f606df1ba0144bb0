// grid import and grid merge, which both add whole voxels to a grid.

#include "client/cli/commands/commands.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/clouds/grid_export.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

constexpr int64_t kImportedVoxelBytes = int64_t{16} << 20;

absl::Status PrintMerged(const Invocation& invocation, const GridHandle& grid,
                         absl::string_view verb, const MergedVoxels& merged) {
  HASHERY_ASSIGN_OR_RETURN(const int64_t size, grid.Size());
  return Print(
      invocation,
      {{"name", grid.name()},
       {"voxels", merged.voxels},
       {"new_voxels", merged.new_voxels},
       {"size", size}},
      absl::StrCat(verb, " ", Counted(merged.voxels, "voxel"), ", ", Grouped(merged.new_voxels),
                   " of them new; ", grid.name(), " holds ", Grouped(size)));
}

absl::Status RunGridMerge(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const std::optional<Pose> pose, ReadOnePose(invocation.pose_file));
  if (invocation.name == invocation.other_grid) {
    return InvalidArgument("got the same grid twice, which would count each of its points twice");
  }
  HASHERY_ASSIGN_OR_RETURN(const GridHandle grid, client.OpenGrid(invocation.name, {.pin = true}));
  HASHERY_ASSIGN_OR_RETURN(const GridHandle other,
                           client.OpenGrid(invocation.other_grid, {.pin = true}));
  HASHERY_RETURN_IF_ERROR(grid.spec().ValidateMergeOf(other.spec(), pose.has_value()));
  HASHERY_ASSIGN_OR_RETURN(const MergedVoxels merged,
                           grid.Merge(other, pose, {.allow_split = true}));
  return PrintMerged(invocation, grid, "merged", merged);
}

// Calls `use` with each piece of the file's cells and states.
absl::Status ForEachPiece(formats::GridExport& file, int64_t voxels,
                          absl::FunctionRef<absl::Status(const Tensor&, const Tensor&)> use) {
  for (;;) {
    HASHERY_ASSIGN_OR_RETURN(const Tensor cells, file.cells.Next(voxels, DType::kInt32));
    HASHERY_ASSIGN_OR_RETURN(const Tensor states, file.states.Next(voxels, DType::kUint64));
    if (cells.length() == 0) return absl::OkStatus();
    HASHERY_RETURN_IF_ERROR(use(cells, states));
  }
}

absl::StatusOr<GridHandle> GridToImportInto(const Invocation& invocation, const Client& client,
                                            GridSpec spec) {
  absl::StatusOr<GridHandle> grid = client.OpenGrid(invocation.name, {.pin = true});
  if (absl::IsNotFound(grid.status())) {
    spec.durability = invocation.durability.value_or(spec.durability);
    HASHERY_RETURN_IF_ERROR(client.CreateGrid(invocation.name, spec).status());
    grid = client.OpenGrid(invocation.name, {.pin = true});
  }
  HASHERY_RETURN_IF_ERROR(grid.status());
  const int64_t size = grid->description().size;
  if (size > 0 && !invocation.merge) {
    return absl::FailedPreconditionError(
        absl::StrCat(grid->name(), " already holds ", Counted(size, "voxel"), "; pass --merge to ",
                     "add the file's points to them, or import under a new name"));
  }
  if (invocation.durability && *invocation.durability != grid->spec().durability) {
    return absl::FailedPreconditionError(absl::StrCat(
        "--durability: ", grid->name(), " exists, and is ", Name(grid->spec().durability)));
  }
  return grid;
}

absl::Status CheckGridImport(const Invocation& invocation) {
  if (invocation.files.front() != "-") return absl::OkStatus();
  return InvalidArgument("FILE: got standard input, expected a file, which is read twice");
}

absl::Status RunGridImport(const Invocation& invocation, const Client& client) {
  const std::string& path = invocation.files.front();
  HASHERY_ASSIGN_OR_RETURN(const std::optional<Pose> pose, ReadOnePose(invocation.pose_file));
  HASHERY_ASSIGN_OR_RETURN(const ServerInfo server, client.Info());
  HASHERY_ASSIGN_OR_RETURN(formats::GridExport file, formats::GridExport::Open(path));
  const int64_t piece = RowsInBatch(file.spec.ToTable(), server, kImportedVoxelBytes);
  // A damaged archive shows only once it has been read to its end.
  HASHERY_RETURN_IF_ERROR(WithContext(
      ForEachPiece(file, piece, [](const Tensor&, const Tensor&) { return absl::OkStatus(); }),
      formats::DisplayName(path)));
  HASHERY_ASSIGN_OR_RETURN(file, formats::GridExport::Open(path));
  HASHERY_ASSIGN_OR_RETURN(const GridHandle grid, GridToImportInto(invocation, client, file.spec));
  HASHERY_RETURN_IF_ERROR(grid.spec().ValidateMergeOf(file.spec, pose.has_value()));

  Progress progress;
  MergedVoxels sum;
  const int64_t total = file.cells.length();
  const absl::Status sent =
      ForEachPiece(file, piece, [&](const Tensor& cells, const Tensor& states) -> absl::Status {
        HASHERY_RETURN_IF_ERROR(progress.Show("importing", sum.voxels, total, "voxels"));
        HASHERY_ASSIGN_OR_RETURN(const MergedVoxels merged,
                                 grid.MergeVoxels(file.spec, cells.view(), states.view(), pose));
        sum = {sum.voxels + merged.voxels, sum.new_voxels + merged.new_voxels};
        return absl::OkStatus();
      });
  progress.Erase();
  HASHERY_RETURN_IF_ERROR(WithLoadSoFar(
      sent, absl::StrCat(Grouped(sum.voxels), " of ", Counted(total, "voxel"), " went in")));
  return PrintMerged(invocation, grid, "imported", sum);
}

Flag VoxelPoseFlag(Invocation& target) {
  return {"--pose", "FILE",
          "A file of one pose. Each voxel then goes whole to the cell of its moved centroid",
          Path(target.pose_file)};
}

}  // namespace

CommandSpec GridImportCommand(Invocation& target) {
  return {"import",
          RunGridImport,
          "Bring back exactly the voxels of an export",
          "hashery grid import map map.npz\n"
          "  hashery grid import map east.npz --merge --pose east_to_map.txt",
          {{"NAME", "", "The grid, which is created as the file describes it if there is none",
            SessionName(target.name), Occurs::kRequired},
           FileFlag(target, "A .npz from `hashery grid export`"),
           Switch("--merge", "Add to a grid that has voxels already", target.merge),
           VoxelPoseFlag(target),
           DurabilityFlag(target)},
          CheckGridImport};
}

CommandSpec GridMergeCommand(Invocation& target) {
  return {"merge",
          RunGridMerge,
          "Add the voxels of another grid",
          "hashery grid merge map east",
          {NameFlag(target),
           {"OTHER", "", "The grid to read, which stays as it is", SessionName(target.other_grid),
            Occurs::kRequired},
           VoxelPoseFlag(target)}};
}

}  // namespace hashery::cli
