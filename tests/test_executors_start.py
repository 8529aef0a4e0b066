"""How workers start, and which code and random numbers they have."""

import sys
from pathlib import Path
from textwrap import dedent

import pytest

METHODS = ["fork", "spawn", "forkserver"]


def script(world, text, **options):
    Path("script.py").write_text("import fifopool, multiprocessing, os, sys\n" + dedent(text))
    return world.run(sys.executable, "-W", "error", "script.py", **options)


@pytest.mark.parametrize("method", METHODS)
def test_a_context_or_a_start_method_is_obeyed(world, method):
    world.pool(1)
    program = f"""
        state = "imported"
        def setup(queue): queue.put("ready")
        def task(value):
            with fifopool.Pool() as pool, pool.acquire():  # the only token is this task's own
                return state, multiprocessing.current_process().name.split("-")[0].lower(), len(value)
        if __name__ == "__main__":
            state, context = "forked", multiprocessing.get_context({method!r})
            with fifopool.ProcessExecutor("p", context, setup, [queue := context.Queue()]) as executor:
                print(*executor.submit(task, bytes(1 << 20)).result(), queue.get())
                print(str(executor.submit(os._exit, 3).exception()).split(": ")[1], executor.submit(abs, -1).result())
            multiprocessing.set_start_method({method!r}, force=True)
            with fifopool.ProcessExecutor("p", max_tasks_per_child=1) as executor:
                print(*executor.submit(task, "").result())
    """
    seen = f"{'forked' if method == 'fork' else 'imported'} {method}process"
    done = script(world, program)
    assert (done.out.splitlines(), done.err) == (
        [f"{seen} 1048576 ready", "it exited with status 3 1", f"{seen} 0"],
        "",
    )


def test_a_spawned_worker_that_starts_after_the_scripts_last_line_finds_its_functions(world):
    program = """
        def task(): os.mkdir("ran")
        if __name__ == "__main__":
            executor = fifopool.ProcessExecutor(1, multiprocessing.get_context("spawn"), paused=True)
            executor.submit(task)
    """
    assert script(world, program).err == "" and Path("ran").is_dir()


def test_a_script_that_cannot_be_imported_again_breaks_the_executor(world):
    program = 'fifopool.ProcessExecutor(1, multiprocessing.get_context("spawn")).submit(int).result()'
    errors = script(world, program, status=1).err
    assert "if __name__ == '__main__'" in errors and "BrokenProcessPool: starting a worker failed" in errors


def test_workers_draw_different_numbers(world):
    program = """
        def draw(n=0):
            import numpy
            return numpy.random.random()
        def has_numpy(): return "numpy" in sys.modules
        if __name__ == "__main__":
            with fifopool.Pool(limit=2) as pool:
                assert not pool.fork(has_numpy).result()
                draw()
                multiprocessing.set_forkserver_preload(["numpy.random"])
                numbers = [pool.fork(draw).result() for _ in range(6)]
                for context in (None, multiprocessing.get_context("forkserver")):
                    with fifopool.ProcessExecutor(pool, context, max_tasks_per_child=1) as executor:
                        numbers += executor.map(draw, range(3))
            print(len({*numbers, draw()}))
    """
    assert script(world, program).out == "13\n"


def test_a_script_keeps_its_workers_until_it_redefines_something(world):
    Path("library.py").write_text("def factor(): return 2")
    program = """
        import importlib, library
        def helper(): return 1
        def task(): return helper() * library.factor(), os.getpid()
        def other(): pass
        with fifopool.ProcessExecutor(1) as executor:
            first = executor.submit(task).result()
            for function in (task, other, task):
                def callback(future): pass
                executor.submit(function).add_done_callback(callback)
            assert executor.submit(task).result() == first
            print(executor.submit(callback, None).exception())
            def helper(): return 5
            print(executor.submit(task).result()[0])
            with open("library.py", "w") as file: file.write("def factor(): return 100")
            importlib.reload(library)
            print(executor.submit(task).result()[0])
    """
    refusal, *values = script(world, program).out.splitlines()
    assert "make a new executor" in refusal and values == ["10", "500"]


def test_a_notebook_runs_its_latest_code(world):
    driver = """
        from jupyter_client.manager import KernelManager
        manager = KernelManager(transport="ipc", ip="k", connection_file="kernel.json")
        manager.start_kernel()
        client = manager.client()
        client.start_channels()
        client.wait_for_ready()
        for cell in sys.stdin.read().split("---"):
            show = lambda message: print(message["content"].get("text", ""), end="")
            reply = client.execute_interactive(cell, output_hook=show)["content"]
            assert reply["status"] == "ok", reply
        client.stop_channels()
        manager.shutdown_kernel()
    """
    cells = [
        "import fifopool; executor = fifopool.ProcessExecutor(2)",
        "def helper(): return 1\ndef task(extra=0): return helper() + extra",
        "print(executor.submit(task).result())",
        "def task(extra=10): return helper() + extra",
        "print(executor.submit(task).result())",
        "def helper(): return 2",
        "print(executor.submit(task).result())",
        "class Point:\n    x = 7\ndef x_of(point): return point.x",
        "print(*executor.map(x_of, [Point(), Point()]))",
        "class Point:\n    x = 8",
        "print(*executor.map(x_of, [Point(), Point()])); executor.shutdown()",
    ]
    Path("driver.py").write_text("import sys\n" + dedent(driver))
    home = {name: str(world.folder) for name in ("HOME", "IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR")}
    done = world.run(sys.executable, "driver.py", input="---".join(cells), env=home)
    assert done.out.splitlines() == ["1", "11", "12", "7 7", "8 8"]
