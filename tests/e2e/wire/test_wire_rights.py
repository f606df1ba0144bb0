"""What each token may do, by every call and on every route."""

import contextlib

import grpc
import numpy as np
import pytest
import wire
from every_call import (
    ADMIN_ALL,
    ANY_TOKEN,
    FROZEN,
    GRID,
    KEYS,
    MAP,
    NEW,
    READ_ALL,
    STEP,
    TABLE,
    call_for,
    call_method,
    create_sessions,
    prepare_request,
    ways,
)
from guarded_server import ROOT, SECRET, GuardedServer
from wire import array, tensor
from wire_grpc import MIB, code_of, operation, refused, table_spec
from wire_socket import Socket

from hashery._protocol import message

RIGHTS = ["read", "write", "admin"]
TEAM = {right: f"{right}-{SECRET}" for right in RIGHTS}
OUTSIDER, MIXED, EXACT = (f"{word}-{SECRET}" for word in ("outsider", "mixed", "exact"))
READER = f"reader-{SECRET}"
UNKNOWN = f"unknown-{SECRET}"
LINES = [
    *(f"{token} {right} team-*" for right, token in TEAM.items()),
    f"{OUTSIDER} admin other-*",
    f"{MIXED} read team-*",
    f"{MIXED} admin other-*",
    f"{MIXED} write {TABLE}",
    f"{EXACT} admin team",
    f"{READER} read *",
]


@pytest.fixture(scope="module")
def shared_server(bin_dir):
    with GuardedServer(bin_dir, LINES) as server:
        yield server


@pytest.fixture
def guarded(shared_server):
    yield shared_server
    shared_server.delete_sessions()


def create(connection, *names):
    for name in names:
        connection.run("create_session", name=name, table=table_spec(durability="DURABILITY_NONE"))


def denied(cause=""):
    return refused("PERMISSION_DENIED", cause)


@pytest.fixture(scope="module")
def stocked(bin_dir):
    """A second server, which keeps the sessions that the calls name, and a backup of one."""
    with GuardedServer(bin_dir, LINES) as server:
        yield server, create_sessions(server.root)


def attempt(server, token, route, name, backup):
    if route == "socket":
        with Socket(server.offer(token)) as channel:
            return prepare_request(channel, name)()
    if route == "grpc":
        return call_method(server.connection(token), name, backup)
    with server.connection(token).pipeline() as pipeline:
        return pipeline.run(name, **call_for(route, name).request)


@pytest.mark.parametrize(("route", "name"), list(ways()))
def test_a_call_needs_its_right_and_without_it_changes_nothing(guarded, stocked, route, name):
    server, backup = stocked
    right = call_for(route, name).right
    refusals = dict.fromkeys([None, UNKNOWN], "UNAUTHENTICATED")
    if right in (READ_ALL, ADMIN_ALL):
        weaker = [TEAM["admin"], *([READER] if right == ADMIN_ALL else [])]
        refusals |= dict.fromkeys(weaker, "PERMISSION_DENIED")
    elif right != ANY_TOKEN:
        weaker = [TEAM[each] for each in RIGHTS[: RIGHTS.index(right)]]
        refusals |= dict.fromkeys([*weaker, OUTSIDER, EXACT], "PERMISSION_DENIED")

    before = server.sessions(), server.root.info().counters.requests
    for token, code in refusals.items():
        with refused(code) as with_sessions:
            attempt(server, token, route, name, backup)
        with refused(code) as without_sessions:
            attempt(guarded, token, route, name, backup)
        assert str(with_sessions.value) == str(without_sessions.value)
        assert SECRET not in str(with_sessions.value)
    assert (server.sessions(), server.root.info().counters.requests) == before
    assert guarded.sessions() == []

    enough = (TEAM | {READ_ALL: READER, ADMIN_ALL: ROOT}).get(right, TEAM["read"])
    lacks_follower = refused("FAILED_PRECONDITION", "no follower")
    with lacks_follower if name in ("set_standby", "SetStandby") else contextlib.nullcontext():
        attempt(server, enough, route, name, backup)
    if right in ("write", "admin"):
        server.delete_sessions()
        create_sessions(server.root)


def test_a_stronger_right_includes_the_weaker_ones(guarded):
    create_sessions(guarded.root)
    for right, kind in (("write", "find"), ("admin", "find"), ("admin", "insert")):
        assert array(guarded.connection(TEAM[right]).run(kind, **KEYS).rows)[0] == 0


@pytest.mark.parametrize("token", [ROOT[:-1], ROOT[1:], ROOT + "x", ROOT.upper(), ROOT * 100, "*"])
def test_a_token_must_match_whole(guarded, token):
    with refused("UNAUTHENTICATED") as raised:
        guarded.connection(token).info()
    assert SECRET not in str(raised.value).lower()


@pytest.mark.parametrize(
    "header", ["", "Bearer", "Bearer ", ROOT, f"Basic {ROOT}", f"Bearer{ROOT}"]
)
def test_a_header_that_is_not_a_bearer_token_is_refused(guarded, header):
    with refused("UNAUTHENTICATED") as raised:
        guarded.root.call("GetServerInfo", b"", metadata=[("authorization", header)])
    assert SECRET not in str(raised.value)


def test_a_token_does_not_stay_with_its_connection(guarded):
    guarded.root.info()
    with refused("UNAUTHENTICATED"):
        guarded.root.call("GetServerInfo", b"", metadata=[])


def test_a_caller_without_a_token_learns_nothing_from_a_malformed_request(guarded):
    with refused("UNAUTHENTICATED"):
        guarded.connection(None).call("Insert", b"\xff" * MIB)


def test_each_token_gets_its_own_key_on_every_route(guarded):
    tokens = [ROOT, *TEAM.values()]
    assert len({guarded.offer(token).key for token in tokens}) == len(tokens)
    for token in tokens:
        with guarded.connection(token).pipeline() as pipeline:
            for route in (pipeline, guarded.socket(token)):
                info = route.run("get_server_info")
                assert info.same_host == guarded.offer(token)
                assert SECRET.encode() not in info.SerializeToString()


def test_only_the_whole_key_opens_a_socket_and_gets_the_proof(guarded):
    offer = guarded.offer(ROOT)
    for key in (offer.key[:-1], offer.key + b"\0", offer.proof, ROOT.encode()):
        with Socket(offer, hello=False) as channel:
            channel.send(hello={"key": key, "client": channel.client})
            reply = channel.receive(may_fail=True)
            assert (code_of(reply.outcome), reply.proof) == ("UNAUTHENTICATED", b"")


def test_only_health_is_open(guarded):
    serving = [1]
    assert wire.check_health(guarded.process.address, "") == serving
    with wire.channel(guarded.process.address) as channel:
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", 60)
        assert wire.fields(next(watch), 1) == serving
        watch.cancel()
        for version in ("v1", "v1alpha"):
            path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
            listing = channel.stream_stream(path)(iter([wire.string_field(7, "*")]), 60)
            with pytest.raises(grpc.RpcError):
                next(listing)
            assert listing.code().name in ("UNIMPLEMENTED", "UNAUTHENTICATED")


def test_a_listing_shows_only_what_the_token_may_read(guarded):
    create(guarded.root, "Team-a", "my-team-a", "other-a", "team", "team-", "team-a", "teams")
    for token, names in (
        (TEAM["read"], ["team-", "team-a"]),
        (OUTSIDER, ["other-a"]),
        (MIXED, ["other-a", "team-", "team-a"]),
        (EXACT, ["team"]),
    ):
        connection = guarded.connection(token)
        with connection.pipeline() as pipeline:
            for route in (connection, pipeline, guarded.socket(token)):
                assert [x.name for x in route.run("list_sessions").sessions] == names


def test_each_line_of_a_token_gives_its_own_right_over_its_own_names(guarded):
    create(guarded.root, TABLE, f"{TABLE}2")
    mixed = guarded.connection(MIXED)
    create(mixed, "other-a")
    mixed.run("insert", **KEYS)
    with denied(f"{TABLE}2"):
        mixed.run("insert", **KEYS | {"name": f"{TABLE}2"})
    with denied("admin"):
        mixed.run("clear_session", name=TABLE)


@pytest.mark.parametrize("position", range(3))
def test_find_many_needs_the_right_to_each_of_its_tables(guarded, position):
    create(guarded.root, TABLE, "other-a")
    finds = [KEYS, KEYS]
    finds.insert(position, KEYS | {"name": "other-a"})
    before = guarded.sessions()
    with denied("other-a"):
        guarded.connection(TEAM["admin"]).run("find_many", finds=finds)
    assert guarded.sessions() == before
    assert len(guarded.connection(MIXED).run("find_many", finds=finds).finds) == 3


def test_a_lookup_needs_the_write_right_only_for_the_tables_that_it_inserts_into(guarded):
    create_sessions(guarded.root)
    guarded.root.run("create_session", name="other-a", table=table_spec({"embedding": ["float32"]}))
    before, reader = guarded.sessions(), guarded.connection(TEAM["read"])
    inserting, other = KEYS | {"insert": True}, KEYS | {"name": "other-a"}
    with denied("write"):
        reader.run("pool", **inserting)
    with denied("write"):
        reader.run("pool_many", pools=[KEYS, inserting])
    with denied("other-a"):
        guarded.connection(TEAM["admin"]).run("pool_many", pools=[inserting, other])
    with denied("other-a"):
        guarded.connection(TEAM["admin"]).run("update_many", updates=[STEP, STEP | other])
    assert guarded.sessions() == before
    assert len(guarded.connection(TEAM["write"]).run("pool_many", pools=[inserting]).pools) == 1


def test_renaming_needs_admin_over_both_names(guarded):
    create(guarded.root, "team-a", "other-a")
    before = guarded.sessions()
    for token in (TEAM["admin"], OUTSIDER, MIXED):
        connection = guarded.connection(token)
        for name, new_name in (("team-a", "other-a"), ("other-a", "team-a"), ("team-a", "other-b")):
            with denied():
                connection.run("rename_session", name=name, new_name=new_name, replace=True)
    assert guarded.sessions() == before
    assert guarded.root.run("rename_session", name="team-a", new_name="other-b").name == "other-b"


def test_a_later_message_of_a_restore_cannot_change_its_name(guarded):
    backup = create_sessions(guarded.root)
    pieces = [
        message("RestoreRequest", name="other-a", data=backup[:10]),
        message("RestoreRequest", name=TABLE, replace=True, data=backup[10:]),
    ]
    assert guarded.connection(OUTSIDER).call("Restore", iter(pieces)).name == "other-a"
    assert [x.name for x in guarded.sessions()] == ["other-a", FROZEN, GRID, MAP, TABLE]


def test_the_name_that_is_checked_is_the_one_that_is_used(guarded):
    """Of a field that is sent twice, the last counts. A large tensor is read by other code."""
    create(guarded.root, TABLE, "other-a")
    for count in (1, MIB // 8):
        first = message("InsertRequest", name="other-a", keys=tensor(np.arange(count)))
        with denied(TABLE):
            guarded.connection(OUTSIDER).call(
                "Insert", first.SerializeToString() + wire.string_field(1, TABLE)
            )
    assert [x.size for x in guarded.sessions()] == [0, 0]


def test_a_pipeline_and_a_socket_go_on_after_a_denial(guarded):
    create(guarded.root, TABLE)
    find, insert = operation("find", **KEYS), operation("insert", **KEYS)
    with guarded.connection(TEAM["read"]).pipeline() as pipeline:
        outcomes = pipeline.exchange(
            find, insert, operation("find", **KEYS, after_success=True), find
        )
    assert list(map(code_of, outcomes)) == ["OK", "PERMISSION_DENIED", "ABORTED", "OK"]
    channel = guarded.socket(TEAM["read"])
    with denied():
        channel.run("insert", **KEYS)
    assert array(channel.run("find", **KEYS).rows).tolist() == [-1, -1]


def test_tokens_share_no_buffers_even_with_the_same_client_bytes(guarded):
    create(guarded.root, TABLE)
    owner = guarded.socket(TEAM["write"])
    buffer = owner.allocate(4096)
    keys = buffer.stage([5, 6])
    before = buffer.read(0, buffer.size)
    other = guarded.socket(ROOT, client=owner.client)
    for use in (
        lambda: other.run("insert", name=TABLE, keys=keys),
        lambda: other.run("find", buffer.room(), **KEYS),
        lambda: other.ask(free=buffer.number),
    ):
        with refused("(INVALID_ARGUMENT|NOT_FOUND)", "buffer"):
            use()
    assert buffer.read(0, buffer.size) == before
    sibling = guarded.socket(TEAM["write"], client=owner.client)
    assert array(sibling.run("insert", name=TABLE, keys=keys).inserted).all()


def test_tokens_share_no_request_ids(guarded):
    create_sessions(guarded.root)
    writer, other = guarded.connection(TEAM["write"]), guarded.connection(TEAM["admin"])

    def insert(route, key, sequence=1, **more):
        request_id = {"client": 7, "sequence": sequence, **more}
        reply = route.run("insert", name=TABLE, keys=tensor([key]), request_id=request_id)
        return array(reply.rows).item(), array(reply.inserted).item()

    assert insert(writer, 10) == (3, True)
    assert insert(other, 11) == (4, True)
    # Neither drops the other's results, nor puts its writes out of order.
    assert insert(other, 12, sequence=9, oldest_pending=9) == (5, True)
    assert insert(writer, 13, sequence=2, in_order=True) == (6, True)
    assert insert(writer, 10) == insert(guarded.socket(TEAM["write"]), 10) == (3, True)


@pytest.mark.parametrize(
    "kind", ["erase", "import_rows", "insert_points", "erase_voxels", "clear_session"]
)
def test_every_write_with_another_tokens_id_is_a_new_write(guarded, kind):
    create_sessions(guarded.root)
    request = call_for("socket", kind).request | {"request_id": {"client": 7, "sequence": 1}}
    guarded.root.run(kind, **request)
    guarded.root.run("insert", name=TABLE, keys=tensor([1]))
    guarded.root.run("insert_points", name=GRID, points=tensor([[0, 0, 0]], "float32"))
    if kind == "import_rows":
        request["batch"] = {"rows": tensor([20]), "keys": tensor([20])}

    def contents():
        return guarded.root.scan(name=TABLE), guarded.root.scan_voxels(name=GRID)

    before = contents()
    guarded.connection(TEAM["admin"]).run(kind, **request)
    assert contents() != before


def test_a_create_with_another_tokens_id_is_not_taken_for_a_repeat(guarded):
    request = {"name": NEW, "table": table_spec(), "request_id": {"client": 7, "sequence": 1}}
    for _ in range(2):
        guarded.root.run("create_session", **request)
    with refused("ALREADY_EXISTS"):
        guarded.connection(TEAM["admin"]).run("create_session", **request)
