"""LightGBM on a context. The control is LightGBM on its own sockets."""

import itertools
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import allfold
import numpy as np
import pytest
from ranks import FORK, LIMIT, LOOPBACK, Job, run

lightgbm = pytest.importorskip("lightgbm")
from allfold.lightgbm import attach, detach

PARAMETERS = {"objective": "regression", "num_leaves": 7, "num_threads": 1, "verbose": -1, "force_col_wise": True}


def rows(rank, features=5):
    """The ranks' labels depend on different features, so no rank can learn the whole alone."""
    x = np.random.default_rng(rank).normal(size=(400 + 50 * rank, features))
    return x, x[:, rank % features] + np.sin(3 * x[:, -1])


def train(rank, parameters, features=5, **options):
    return lightgbm.train(PARAMETERS | parameters, lightgbm.Dataset(*rows(rank, features)), 5, **options)


def trees(booster):
    return booster.dump_model()["tree_info"]


def free_ports(count):
    sockets = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@pytest.mark.parametrize(
    ("features", "more"),
    [(5, {}), (1, {}), (5, {"tree_learner": "voting", "top_k": 2}), (5, {"use_quantized_grad": True})],
)
def test_two_ranks_get_the_model_of_lightgbm_s_own_sockets(features, more):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("LightGBM's sockets listen on every interface, so .ci/applications runs this")
    ports = free_ports(2)

    def over_sockets(rank):
        machines = ",".join(f"{LOOPBACK}:{port}" for port in ports)
        network = {"machines": machines, "local_listen_port": ports[rank.id], "tree_learner": "data"}
        return trees(train(rank.id, network | {"pre_partition": True} | more, features))

    def over_allfold(rank):
        return trees(train(rank.id, attach(allfold.Context.from_env()) | more, features))

    expected = run(over_sockets, 2)
    assert expected[0][0]["tree_structure"]["internal_count"] == 850
    assert run(over_allfold, 2) == expected


def test_three_ranks_get_one_model_of_all_their_rows():
    first, *others = run(lambda rank: trees(train(rank.id, attach(allfold.Context.from_env()))), 3)
    assert others == [first, first]
    root = first[0]["tree_structure"]
    assert root["internal_count"] == 1350
    assert root["internal_value"] == pytest.approx(
        np.concatenate([rows(rank)[1] for rank in range(3)]).mean(), abs=0.01
    )


def stop_at(call, context, stop):
    """Calls `stop` before the context's collective of that number."""
    numbers = itertools.count(1)

    def counted(collective, *arguments, **options):
        if next(numbers) == call:
            stop()
        collective(*arguments, **options)

    context.all_gather, context.all_to_all = partial(counted, context.all_gather), partial(counted, context.all_to_all)


# The first calls build the Dataset and the Booster, and the later ones grow trees.
@pytest.mark.parametrize("call", [*range(1, 11), 40, 41])
def test_a_rank_that_dies_at_any_point_is_named_and_the_others_go_on(call):
    have_met = FORK.Barrier(3, timeout=LIMIT)

    def body(rank):
        context = allfold.Context.from_env()
        context.barrier()
        have_met.wait()  # The failure could overtake a slow rank's barrier.
        if rank.id == 1:
            stop_at(call, context, lambda: os.kill(os.getpid(), signal.SIGKILL))
        parameters = attach(context)
        for _ in range(2):
            with pytest.raises(allfold.PeerLostError, match="rank 1") as raised:
                train(rank.id, parameters)
            assert raised.value.ranks == (1,)
        return trees(train(rank.id, attach(context.shrink().context)))

    with Job(body, 3) as job:
        first, last = job.results(without=[1])
    assert first == last and first[0]["tree_structure"]["internal_count"] == 900


def test_ctrl_c_stays_ctrl_c_and_tells_the_peers():
    def body(rank):
        context = allfold.Context.from_env()
        if rank.id == 1:
            stop_at(20, context, lambda: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt if rank.id == 1 else allfold.AbortedError) as raised:
            train(rank.id, attach(context))
        assert rank.id == 1 or (raised.value.ranks == (1,) and "KeyboardInterrupt" in str(raised.value))

    run(body, 2)


def test_ranks_with_different_columns_get_an_error():
    def body(rank):
        with pytest.raises((allfold.Error, lightgbm.basic.LightGBMError)), allfold.Context.from_env() as context:
            train(rank.id, attach(context), features=5 + rank.id)

    run(body, 2)


def test_mistakes_that_would_give_each_rank_its_own_model_are_caught():
    def body(rank):
        early = lightgbm.Dataset(*rows(rank.id), params=PARAMETERS | {"pre_partition": True}).construct()
        parameters = attach(allfold.Context.from_env())
        with pytest.raises(allfold.Error, match=r"other bins on ranks \[1\] .* after allfold.lightgbm.attach"):
            lightgbm.train(PARAMETERS | parameters, early, 5)
        with ThreadPoolExecutor() as pool, pytest.raises(allfold.Error, match="this thread is not attached"):
            pool.submit(train, rank.id, parameters).result()
        with pytest.warns(UserWarning, match="each rank trains its own model"):
            train(rank.id, {})
        return trees(train(rank.id, parameters))

    first, second = run(body, 2)
    assert first == second


def test_validation_categories_and_more_training():
    def body(rank):
        parameters = PARAMETERS | attach(allfold.Context.from_env())
        x, y = rows(rank.id)
        x[:, 2] = np.arange(len(x)) % (5 + rank.id)
        data = lightgbm.Dataset(x, y + x[:, 2] % 2, categorical_feature=[2], free_raw_data=False)
        model = lightgbm.train(parameters, data, 3, valid_sets=[data.create_valid(x[:50], y[:50])])
        return trees(lightgbm.train(parameters, data, 2, init_model=model))

    first, second = run(body, 2)
    assert first == second and len(first) == 5


def test_a_detached_rank_works_alone_and_keeps_lightgbm_s_own_errors():
    def body(rank):
        alone, context = trees(train(rank.id, {})), allfold.Context.from_env()
        parameters = attach(context)
        assert trees(train(rank.id, parameters)) != alone
        with pytest.raises(lightgbm.basic.LightGBMError, match="Unknown objective"):
            train(rank.id, parameters | {"objective": "nonsense"})
        assert trees(train(rank.id, attach(context.subgroup([rank.id])))) == alone
        attach(context)
        detach()
        assert trees(train(rank.id, {})) == alone
        context.barrier()

    run(body, 2)
