"""A DataLoader whose workers voxelize lidar scans through the server, as SECOND takes them.

The workers need no CUDA of their own: the server uses the GPU, if there is one, for all of them.
"""

import torch
from street_scene import scan_street
from torch.utils.data import DataLoader, Dataset

import hashery
from hashery.torch import Voxelization

Voxels = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Streets(Dataset[Voxels]):
    def __init__(self, voxelization: Voxelization) -> None:
        self.voxelization = voxelization

    def __len__(self) -> int:
        return 4

    def __getitem__(self, index: int) -> Voxels:
        points = torch.from_numpy(scan_street(seed=index, ahead=0))
        # `max_voxels` keeps the voxels that appear first, so shuffle the points.
        voxels: Voxels = self.voxelization(points[torch.randperm(len(points))])
        return voxels


def collate(scans: list[Voxels]) -> Voxels:
    """Joins scans, with each one's number in front of its cells, as sparse convolutions expect."""
    voxels, coords, counts = zip(*scans, strict=True)
    numbered = [torch.nn.functional.pad(cells, (1, 0), value=i) for i, cells in enumerate(coords)]
    return torch.cat(voxels), torch.cat(numbered), torch.cat(counts)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with hashery.local() as client:
        voxelization = Voxelization(
            voxel_size=[0.05, 0.05, 0.1],
            point_cloud_range=[0, -40, -3, 70.4, 40, 1],
            max_num_points=5,
            max_voxels=(16000, 40000),
            client=client,
        )
        print(f"voxelizing on {client.info().device}")
        for batch in DataLoader(Streets(voxelization), 2, num_workers=2, collate_fn=collate):
            voxels, coords, counts = (tensor.to(device) for tensor in batch)
            means = voxels.sum(1) / counts[:, None]
            print(f"features {list(means.shape)} and coords {list(coords.shape)} on {device}")


if __name__ == "__main__":
    main()
