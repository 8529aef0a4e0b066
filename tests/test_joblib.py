"""joblib and scikit-learn on a pool."""

import pytest
from harness import await_whole, succeed


def program(text):
    return f"""
        import subprocess, joblib, fifopool.joblib
        from joblib import Parallel, delayed, parallel_config
        def job(name): return subprocess.run(["job", name], check=True) and name
        {text}
    """


def test_importing_fifopool_loads_no_other_package(world):
    names = "fifopool.Pool, fifopool.ProcessExecutor, fifopool.ThreadExecutor"
    assert world.python(f"{names}; print({{'joblib', 'numpy', 'sklearn'}} & {{*sys.modules}})").out == "set()\n"


@pytest.mark.parametrize("options", ["", "n_jobs=8, require='sharedmem'"])
def test_joblib_shares_the_limit(world, options):
    pool = world.pool(3)
    other = world.jobs("run", "other")
    world.await_running(1)
    text = f"""
        with parallel_config(backend="fifopool", pool="p"):
            assert Parallel({options})(delayed(job)(name) for name in "abcdef") == list("abcdef")
    """
    process = world.start(*world.program(program(text)))
    world.await_running(3)
    assert pool.status().free == 0
    world.open()
    succeed(process, other)
    assert (world.peak(), len(world.starts())) == (3, 7)


def test_what_joblibs_users_rely_on(world):
    pool = world.pool(1)
    text = """
        import numpy
        class Refused(Exception): pass
        class Box:
            def __init__(self, value): self.value = value
        def refuse(): raise Refused
        def held(): return len(fifopool.Pool("p").status().holders)
        def inner(): return Parallel(n_jobs=4)(delayed(os.getpid)() for _ in range(3)) == [os.getpid()] * 3
        with fifopool.Pool("p") as pool, parallel_config(backend="fifopool", pool=pool, inner_max_num_threads=3):
            assert [box.value for box in Parallel()(delayed(lambda n: Box(n))(n) for n in range(500))] == [*range(500)]
            assert len({Parallel()([delayed(os.getpid)()])[0] for _ in range(3)} - {os.getpid()}) == 1
            assert Parallel()([delayed(held)(), delayed(inner)(), delayed(os.getenv)("OMP_NUM_THREADS")]) == [1, 1, "3"]
            assert Parallel(n_jobs=1, prefer="threads")([delayed(held)()]) == [1]
            assert sum(Parallel(return_as="generator")(delayed(abs)(n) for n in range(10))) == 45
            assert Parallel()([delayed(numpy.negative)(numpy.ones(1 << 20))])[0].sum() == -(1 << 20)
            with Parallel() as parallel:
                try: parallel([delayed(refuse)(), *[delayed(time.sleep)(600)] * 5])
                except Refused: print("refused")
                print(parallel([delayed(abs)(-1)]))
    """
    done = world.python(program(text))
    assert (done.out, done.err) == ("refused\n[1]\n", "")
    await_whole(pool)


def test_scikit_learn_after_it_has_used_openmp_in_the_parent(world):
    world.pool(2)
    text = """
        import multiprocessing, numpy
        from sklearn.cluster import KMeans
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.model_selection import cross_val_score
        x = numpy.random.default_rng(0).random((2000, 4)); y = x[:, 0] > 0.5
        means, forest = KMeans(3, n_init=1, random_state=0), RandomForestClassifier(6, random_state=0)
        scores, votes = cross_val_score(means, x, cv=3), forest.fit(x, y).predict_proba(x)
        with parallel_config(backend="fifopool", pool="p"):
            assert numpy.allclose(cross_val_score(means, x, cv=3, n_jobs=1), scores)
            assert numpy.allclose(forest.set_params(n_jobs=-1).fit(x, y).predict_proba(x), votes)
        with fifopool.ProcessExecutor("p", multiprocessing.get_context("spawn")) as executor:
            assert numpy.isclose(executor.submit(means.fit, x).result().inertia_, means.fit(x).inertia_)
    """
    assert world.python(program(text), env={"OMP_NUM_THREADS": "2"}).err == ""
