"""The tables of the engine and of storage."""

from reporting.markdown import Table
from reporting.results import Results

INDEXES = ("linear", "cuckoo", "slab")
CEILINGS = {
    "one_read": "Read a key, make one random read, write a result",
    "two_reads": "The same with two dependent reads",
    "random_write": "Random write",
}
# A job, Hashery's figure, that of cuCollections, and the ceiling.
TABLE_JOBS = [
    ("Find the row, hit", "linear.find_hit", "cuco.find_hit", "one_read"),
    ("Find, miss", "linear.find_miss", "cuco.find_miss", "one_read"),
    ("Find an 8-byte value", "linear.value_8_bytes.find_hit", "cuco.find_hit", "two_reads"),
    ("Insert new keys", "linear.insert", "cuco.insert", "random_write"),
    (
        "Insert in batches of 2^20",
        "linear.insert_in_batches_of_1m",
        "cuco.insert_in_batches_of_1m",
        "random_write",
    ),
    ("Insert with an 8-byte value", "linear.value_8_bytes.insert", "cuco.insert", "random_write"),
    ("Erase", "linear.erase", "cuco.erase", "random_write"),
    ("`cuckoo` up to load 0.9, insert", "cuckoo.insert", "cuco.load_90.insert", "random_write"),
    ("`cuckoo` at load 0.9, hit", "cuckoo.find_hit", "cuco.load_90.find_hit", "one_read"),
    ("`cuckoo` at load 0.9, miss", "cuckoo.find_miss", "cuco.load_90.find_miss", "one_read"),
]


def engine_tables(r: Results) -> list[Table]:
    # A suite reports these for those who run it alone.
    for name in r.names(""):
        if name.endswith(("_share", "_points_kept")):
            r.value(name)
    tables = [_ceilings(r), *_hash_tables(r), _batches(r), _indexes(r), _embeddings(r)]
    tables += [_host_columns(r), _hit_rates(r)]
    return [*tables, *_voxels(r), _occupancy(r), *_storage(r), *_followers(r), _cpu(r)]


def _embeddings(r: Results) -> Table:
    jobs = {
        "forward": "Forward, ms",
        "sgd_step": "SGD step, ms",
        "sgd_step_with_new_ids": "The same with a tenth of the distinct ids new, ms",
        "counted.sgd_step": "SGD step with admission and eviction by frequency, ms",
        "counted.sgd_step_with_new_ids": "The same with a tenth of the distinct ids new, ms",
        "counted.sgd_step_that_evicts": "The same in full tables, ms",
        "row_wise_adagrad_step": "Row-wise Adagrad step, ms",
        "adam_step": "Adam step, ms",
        "ordered_add": "An insert that adds one step's vectors, ms",
        "distinct_ids": "Distinct ids in a step",
        "working_memory": "An update's working memory, MiB",
    }
    loads = ("published", "tables", "bags")
    rows = [[job, *(r.cell(f"embedding.{x}.{name}") for x in loads)] for name, job in jobs.items()]
    return Table("Embeddings in the engine", ["", "Published", "26 tables", "Bags"], rows)


def _hit_rates(r: Results) -> Table:
    rows = [
        [f"By {order}", *(r.cell(f"hit_rate.{order}.admit_after_{n}") for n in (1, 3))]
        for order in ("recency", "frequency")
    ]
    rows.append(["The commonest ids, if they were known", r.cell("hit_rate.best"), ""])
    return Table("Hit rates of a table that evicts, %", ["", "No admission", "After 3"], rows)


def _host_columns(r: Results) -> Table:
    jobs = {
        "host.bus": "A copy from the host to the device, GB/s",
        "host.find": "Find 256-byte values, uniform keys, GB/s",
        "host.find_of_bus": "The same as a share of the copy",
        "embedding.host.forward": "The published forward pass, ms",
        "embedding.host.sgd_step": "The published SGD step, ms",
        "host_scale.host_memory": "A large table: its vectors on the host, GiB",
        "host_scale.device_memory": "Its keys and index on the device, GiB",
        "host_scale.create": "Create it, s",
        "host_scale.insert": "Insert every id, s",
        "host_scale.train": "Look up and update every id, s",
        "host_scale.read": "Find and check every id, s",
    }
    return Table("Host columns", ["", ""], [[job, r.cell(name)] for name, job in jobs.items()])


def _ceilings(r: Results) -> Table:
    rows = [["Copy, read plus written, GB/s", r.cell("ceiling.copy")]]
    rows += [[f"{job}, G/s", r.cell(f"ceiling.{name}")] for name, job in CEILINGS.items()]
    return Table("The machine's ceilings", ["", ""], rows)


def _hash_tables(r: Results) -> list[Table]:
    rows = []
    for job, own, peer, ceiling in TABLE_JOBS:
        share = r.ratio(own, f"ceiling.{ceiling}")
        of_ceiling = share and f"{share} of {ceiling.replace('_', ' ')}"
        rows.append([job, r.cell(own), r.cell(peer), r.ratio(own, peer), of_ceiling])
    values = [
        [f"{width}-byte value", *(r.cell(f"linear.value_{width}_bytes.{job}") for job in jobs)]
        for width in (8, 256)
        for jobs in [("find_hit", "insert", "add")]
    ]
    return [
        Table("Tables", ["G/s", "Hashery", "cuCollections", "Ratio", "Share of the ceiling"], rows),
        Table("Values", ["G/s", "Find", "Insert", "Add to present keys"], values),
    ]


def _batches(r: Results) -> Table:
    jobs = {
        "insert": "Insert new keys",
        "find": "Find",
        "erase": "Erase",
        "zipf_insert": "Insert Zipf keys",
        "zipf_find": "Find Zipf keys",
    }
    powers = (14, 16, 18, 20)
    rows = [
        [job, *(r.cell(f"linear.batch_{2**power}.{name}") for power in powers)]
        for name, job in jobs.items()
    ]
    return Table("Tables, in batches", ["G/s", *(f"2^{power}" for power in powers)], rows)


def _indexes(r: Results) -> Table:
    jobs = {
        "find_hit": "Hit, G/s",
        "find_miss": "Miss, G/s",
        "insert": "Insert, G/s",
        "insert_in_batches_of_1m": "The same in batches of 2^20",
        "insert_each_key_8_times": "The same with each key 8 times",
        "erase": "Erase, G/s",
        "zipf_insert": "Insert Zipf keys, G/s",
        "zipf_find": "Find Zipf keys, G/s",
        "load_0.97.find_hit": "Hit at load 0.97, G/s",
        "load_0.97.find_miss": "Miss at load 0.97, G/s",
        "load_0.97.insert": "Insert up to load 0.97, G/s",
        "find_after_100_rounds_of_churn": "Finds after churn, as a share of a fresh table's",
        "scale.keys": "Keys in a large table",
        "scale.find_hit": "Finds among them, G/s",
        "scale.insert_with_growth": "Filling it, growth included, G/s",
        "growth.rows_when_full": "Rows just before growth",
        "growth.find_oldest_when_full": "Finds of the oldest of them, G/s",
        "growth.bytes_per_row_when_full": "Bytes a row just before growth",
        "growth.peak_bytes_per_row": "At the peak of growth",
        "growth.bytes_per_row_after": "Just after",
        "growth.pause": "Pause, ms",
    }
    rows = [[job, *(r.cell(f"{index}.{name}") for index in INDEXES)] for name, job in jobs.items()]
    return Table("Indexes", ["", *(f"`{index}`" for index in INDEXES)], rows)


def _voxels(r: Results) -> list[Table]:
    jobs = {
        "one_scan": "One scan",
        "sixteen_scans": "A batch of sixteen",
        "one_voxel": "One scan, all in one voxel",
        "map": "A map at 0.1 m with no limits: 10M points, on the CPU 1M",
    }
    voxelize = []
    for name, job in jobs.items():
        own, peer, dense = f"voxelize.{name}", f"torch.{name}", f"voxelize.mmcv_dense.{name}"
        voxelize.append([job, r.cell(own), r.cell(peer), r.ratio(peer, own), r.cell(dense)])
    jobs = {
        "voxels": "Voxels in the grid",
        "insert_scan": "Insert, a metre on from the last scan",
        "insert_scan_of_new_voxels": "Insert, all its voxels new",
        "insert_one_voxel": "Insert, all in one voxel",
        "find_scan": "Find the rows of its points",
        "nearest_scan": "Find their nearest voxels within 0.3 m",
        "nearest_five_scan": "The five nearest of each",
        "nearest_lost_scan": "The nearest at any distance, from 500 m outside the map",
    }
    features = ("plain", "max", "latest", "mean", "covariance")
    grids = [[job, *(r.cell(f"grid.{x}.{name}") for x in features)] for name, job in jobs.items()]
    kept = ["No feature", "A `max`", "A `latest`", "A `mean`", "Covariance"]
    peer, outcome = "small_gicp.register", {"Iterations": "iterations", "Converged": "converged"}
    registration = [
        [
            job,
            r.cell(own),
            r.cell(peer),
            r.ratio(peer, own),
            *(r.cell(f"{own}.{x}") for x in outcome.values()),
        ]
        for job, own in (
            ("Point to plane", "grid.map.register_plane"),
            ("Gaussian to Gaussian", "grid.map.register_gaussian"),
        )
    ]
    return [
        Table(
            "Voxelize", ["ms", "`open3d`, ragged", "PyTorch", "Ratio", "`mmcv`, dense"], voxelize
        ),
        Table("Grids", ["One scan, ms", *kept], grids),
        Table(
            "Registration", ["One scan", "ms", "small_gicp, ms", "Ratio", *outcome], registration
        ),
    ]


def _occupancy(r: Results) -> Table:
    rows = [
        [
            job,
            r.cell(own),
            r.cell(one_core),
            r.cell(peer),
            r.ratio(peer, own),
            r.ratio(peer, one_core),
        ]
        for job, name in (
            ("Insert a scan, ms", "insert_scan"),
            ("Cast 100,000 rays, ms", "cast_rays"),
            ("A costmap, ms", "costmap"),
            ("Bytes of memory for each cell of a block", "bytes_a_cell"),
        )
        for own, one_core, peer in [
            [f"occupancy.{x}.{name}" for x in ("device", "one_core", "octomap")]
        ]
    ]
    rows += [
        [job, r.cell(f"occupancy.served.{name}"), "", "", "", ""]
        for job, name in (
            ("Scans a second through the server, `sync`", "scans"),
            ("MB of log for a scan", "log_a_scan"),
        )
    ]
    header = ["At 0.2 m and 50 m", "The device", "One core", "OctoMap", "Ratio", "On one core"]
    return Table("Occupancy", header, rows)


def _storage(r: Results) -> list[Table]:
    rates = [
        [job, r.cell(own), r.cell(disk), r.ratio(own, disk)]
        for job, name, ceiling in (
            ("Eight clients insert 2^20 rows a call", "bulk_insert", "write"),
            ("Recovery from the log, the index included", "recovery_from_log", "read_log"),
            ("Recovery from a snapshot", "recovery_from_snapshot", "read_snapshot"),
            ("Writing a snapshot", "snapshot", "write"),
        )
        for own, disk in [(f"storage.{name}", f"storage.disk_{ceiling}")]
    ]
    flush = r.cell("storage.disk_append_and_flush")
    parts = ("calls", "median", "requests_per_flush")
    writes = [
        [f"{n} writing 64 keys", *(r.cell(f"storage.insert_{n}x64.{x}") for x in parts), flush]
        for n in (1, 64)
    ]
    columns = ["Calls a second", "Median, µs", "Requests to a flush", "The disk's flush, µs"]
    return [
        Table("Storage", ["GB/s", "Hashery", "The disk", "Share"], rates),
        Table("Small durable writes", ["Callers", *columns], writes),
    ]


def _followers(r: Results) -> list[Table]:
    slower = min(("followers.disk", "followers.wire"), key=lambda name: r.value(name) or 0)
    jobs = {
        f"A bulk load under `{x}`, beside one with no follower": (
            f"followers.load_{x}.followed",
            f"followers.load_{x}.alone",
        )
        for x in ("sync", "none")
    } | {"A first copy, beside the slower of disk and wire": ("followers.copy", slower)}
    rates = [[job, r.cell(a), r.cell(b), r.ratio(a, b)] for job, (a, b) in jobs.items()]
    parts = ("writes", "write_median", "lag_median", "lag_p99")
    lags = [
        [f"`{x}`", *(r.cell(f"followers.small_{x}.{part}") for part in parts)]
        for x in ("sync", "replicated")
    ]
    columns = ["Writes a second", "A write's median, ms", "Median lag, ms", "p99 lag, ms"]
    return [
        Table("A follower", ["GB/s", "Hashery", "Its ceiling", "Share"], rates),
        Table("A follower under small writes", ["Durability", *columns], lags),
    ]


def _cpu(r: Results) -> Table:
    counts = sorted({int(name.split(".")[1].split("_")[1]) for name in r.names("cpu.threads_")})
    peers = {"find_hit": "cpu.flat_hash_map.find_hit", "insert": ""}
    rows = [
        [job, *(r.cell(f"cpu.threads_{n}.{name}", 1e3) for n in counts), r.cell(peers[name], 1e3)]
        for name, job in {"find_hit": "Find", "insert": "Insert"}.items()
    ]
    header = ["Threads", *map(str, counts), "`absl::flat_hash_map`, on 1"]
    return Table("The CPU device, in millions of keys a second", header, rows)
