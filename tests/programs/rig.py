"""rig.py SCENARIO: run the real keeper and real clients in lockstep, so that each interleaving can be forced.

A scenario is run once for each step of one party. At that step the other party acts, or the first is killed.
This process stands in for the standby: it has the keeper's descriptors.
"""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading

for _ in range(3, 10):
    os.open(os.devnull, os.O_RDONLY)  # keeps the numbers free

from fifopool.client.client import Client  # noqa: E402
from fifopool.client.nesting import Lender  # noqa: E402
from fifopool.client.request import Wish  # noqa: E402
from fifopool.client.token import JobToken, Token  # noqa: E402
from fifopool.errors import NoSuchPool  # noqa: E402
from fifopool.keeper import standby  # noqa: E402
from fifopool.keeper.main import Keeper  # noqa: E402
from fifopool.store import pipe, rows, scripts  # noqa: E402
from fifopool.store.folder import Folder  # noqa: E402
from fifopool.store.settings import Settings, Terms  # noqa: E402

PACKAGE = os.path.dirname(os.path.dirname(standby.__file__))


def stand_by(folder, fds, detach):
    for number, fd in fds.items():
        if number > 2:
            os.dup2(fd, number, inheritable=False)
    return os.posix_spawn("/bin/true", ["true"], {})


standby.spawn = stand_by
cleanups = []


class Steps:
    """Calls each action at its step. A step is a line of the package, or with `calls`, a system call or a store."""

    def __init__(self, actions, calls=False):
        self.actions, self.calls, self.count = actions, calls, 0

    def _step(self):
        self.count += 1
        for at, action in self.actions:
            if at == self.count:
                action()

    def _line(self, frame, event, argument):
        if event == "line":
            self._step()
        return self._line if frame.f_code.co_filename.startswith(PACKAGE) else None

    def _call(self, frame, event, function):
        if event == "c_call" and function.__name__ in ("write", "pwrite", "readv", "read", "pread", "ioctl", "unlink"):
            self._step()
        elif event == "call" and frame.f_code.co_name == "__set__" and frame.f_back.f_code.co_name != "serve":
            self._step()

    def run(self, work):
        """Says whether the last step was reached. Actions that were not happen at the end."""
        sys.setprofile(self._call) if self.calls else sys.settrace(self._line)
        try:
            work()
        finally:
            sys.settrace(None)
            sys.setprofile(None)
        late = [action for at, action in self.actions if at > self.count]
        for action in late:
            action()
        return not late


class Rig:
    def __init__(self, limit, keeper=True):
        self.limit, self.client = limit, Client(None, Terms(limit))
        self.folder = self.client.connection.folder
        self.other = Client(f"{self.folder.path}/pipe", Terms())
        self.keeper = self.new_keeper() if keeper else None

    def new_keeper(self):
        keeper = Keeper(Folder(self.folder.path, standby.FOLDER, standby.STATE, self.folder.saved), os.getppid())
        keeper._recount.due = keeper._upkeep.due = float("inf")  # they run when a scenario says so
        return keeper

    def turn(self):
        self.keeper.turn(0)

    def recount(self):
        self.keeper._sweep.complete()
        self.keeper._recount.complete()
        self.turn()

    def ask(self, weight=1, priority=None, inside=None, slots=False, client=None):
        wish = Wish(Lender([inside.id] if inside else [], 10, None), weight, priority)
        wish.by_grant, wish.wants_slots = True, slots
        request = (client or self.other).request(wish)
        assert request.poll() is None
        return request

    def get(self, request, turns=6):
        for _ in range(turns):
            self.turn()
            if hold := request.poll():
                return JobToken(hold)
        return None

    def take(self):
        hold = self.client.request(Wish(Lender([], 10, None))).poll()
        return JobToken(hold)

    def free(self):
        return pipe.count(standby.PIPE)

    def assert_whole(self):
        self.turn()
        self.recount()
        assert (self.free(), self.folder.state.minted) == (self.limit, self.limit)


def a_release_races_a_loan(step, keeper_first):
    rig = Rig(1)
    parent = rig.take()
    rig.turn()
    request = rig.ask(inside=parent)
    first, second = (rig.turn, parent.release) if keeper_first else (parent.release, rig.turn)
    more = Steps([(step, second)], calls=keeper_first).run(first)
    child = rig.get(request)
    assert child and rig.free() == 0, "the parent wrote back a token that its child has"
    assert rig.get(rig.ask(), 2) is None, "a second token was granted"
    return more


def a_take_races_a_waiter(step):
    rig = Rig(1)
    holder, token, waiting = rig.take(), Token(), []
    rig.other.holds.spare.append(rig.other.holds.new_row())

    def queue_and_release():
        waiting.append(rig.ask(client=rig.client))
        rig.turn()
        holder.release()

    more = Steps([(step, queue_and_release)]).run(lambda: rig.other.take_free(token, None))
    assert token._hold is None and rig.get(waiting[0]), "a newcomer went ahead of a waiter"
    return more


def a_higher_priority_asks_and_then_releases(step):
    rig = Rig(1)
    holder, low, high = rig.take(), rig.ask(priority=1), []
    rig.turn()

    def ask_and_release():
        high.append(rig.ask(priority=2, client=rig.client))
        holder.release()

    more = Steps([(step, ask_and_release)]).run(rig.turn)
    assert rig.get(high[0]) and low.poll() is None, "the lower priority went first"
    return more


def a_pause_races_the_gate(step):
    rig = Rig(1)
    holder, token = rig.take(), Token()
    rig.turn()
    more = Steps([(step, lambda: Settings(Terms(0), Terms(1)).apply(rig.folder))]).run(rig.turn)
    holder.release()
    assert not rig.client.take_free(token, None), "a job started in a paused pool"
    return more


def an_exit_is_never_taken_for_a_kill(step):
    rig = Rig(2)
    first, job = rig.get(rig.ask()), rig.get(rig.ask())
    daemon = subprocess.Popen(["sleep", "60"], env=job.env)
    first.release()
    newcomer = []

    def exit_and_ask():
        job.release()
        newcomer.append(rig.ask(2))

    try:
        more = Steps([(step, exit_and_ask)], calls=True).run(rig.turn)
        assert rig.get(newcomer[0]), "the job's daemon kept its token"
    finally:
        daemon.kill()
    return more


def a_descriptor_is_used_again(step):
    rig = Rig(1)
    rig.get(rig.ask()).release()
    request = rig.ask()
    assert rig.get(request, 1), "an old ticket's close was taken for that of a new one"
    return False


def a_grant_is_read_while_it_is_taken_back(step):
    rig = Rig(1)
    request, got = rig.ask(), []
    rig.turn()
    queue = rig.keeper._queue
    more = Steps([(step, lambda: got.append(request.poll()))]).run(lambda: queue._take_back_unread(1e12))
    rig.turn()
    if got[0] is None:
        assert rig.get(request)
    assert rig.free() == 0 and rig.get(rig.ask(), 2) is None, "a grant that was read was also taken back"
    return more


def a_client_joins_while_the_pool_retires(step):
    rig = Rig(1)
    path, state, joined = f"{rig.folder.path}/pipe", rig.keeper._state, []
    rig.client.close()
    rig.other.close()

    def join():
        try:
            joined.append(Client(path, Terms(1)))
        except NoSuchPool:
            pass

    joiner = threading.Thread(target=join)
    more = Steps([(step, lambda: (joiner.start(), joiner.join(0.02)))], calls=True).run(rig.keeper._upkeep.retire)
    joiner.join()
    assert not (joined and state.ended), "the pool ended under a client"
    return more


def a_recount_races_a_client(step):
    """Every pair of steps: the client takes at one, and releases at the other."""
    for later in itertools.count(step):
        rig, tokens = Rig(1), []
        rig.take().release()
        rig.turn()
        steps = Steps([(step, lambda: tokens.append(Token()) or rig.client.take_free(tokens[0], None)),
                       (later, lambda: tokens[0].__exit__(None, None, None))], calls=True)  # fmt: skip
        counts = []
        more = steps.run(lambda: counts.append(rig.keeper._recount._count(exactly=False)))
        assert not counts[0].missing, "the recount missed a token that was on its way"
        rig.client.close()
        rig.other.close()
        if not more:
            return later > step
    return None


def a_recount_comes_at_each_step_of_a_client(step):
    rig = Rig(1)
    rig.take().release()
    more = Steps([(step, rig.recount)]).run(lambda: rig.client.acquire().release())
    assert rig.free() + rig.keeper._queue._reserve.spare == 1 == rig.folder.state.minted
    return more


def a_client_is_killed(step):
    rig = Rig(1)
    if not (pid := os.fork()):
        rig.client.acquire().release()
        steps = Steps([(step, lambda: os._exit(steps.count >= step))])  # which cleans up no more than a kill does
        steps.run(lambda: rig.client.acquire().release())
    killed = os.waitpid(pid, 0)[1]
    rig.turn()
    rig.keeper._holds.clients.meet_all()
    rig.keeper._sweep.complete()
    rig.turn()
    assert rig.free() <= 1, "a token came back twice"
    rig.assert_whole()
    return bool(killed)


class KilledRig(Rig):
    """The keeper is a child, which is killed at a step and then replaced."""

    def __init__(self, limit, step):
        super().__init__(limit, keeper=False)
        self.step, self.killed, self.held = step, False, {}
        self.start()

    def start(self):
        (orders, self.order), (self.done, report) = os.pipe(), os.pipe()
        if not (pid := os.fork()):
            os.close(self.order)
            keeper = self.new_keeper()
            steps = Steps([(self.step, lambda: os.kill(os.getpid(), signal.SIGKILL))], calls=True)
            while order := os.read(orders, 1):
                if order == b"r":
                    keeper._recount.complete()
                elif order == b"s":
                    keeper._tickets.restock()
                keeper._sweep.complete()
                sys.setprofile(steps._call)
                keeper.turn(0)
                sys.setprofile(None)
                os.write(report, b".")
            os._exit(0)
        self.pid = pid
        os.close(orders)
        os.close(report)

    def turn(self, order=b"t"):
        """After a kill, clients get to act before the successor does."""
        if not self.pid:
            self.start()
        os.write(self.order, order)
        if not os.read(self.done, 1):
            os.waitpid(self.pid, 0)
            self.killed, self.step, self.pid = True, 0, 0
        self.check()

    def check(self):
        assert self.free() + sum(self.held.values()) <= self.limit, "there are too many tokens"
        in_rows = sum(row.token == 10 for row in rows.read_all(self.folder))
        assert self.free() + (self.folder.state.taken >> 8) + in_rows <= self.limit, "a token is in two places"

    def recount(self):
        self.turn(b"r")
        self.turn(b"r")


def the_keeper_is_killed(step):
    rig = KilledRig(3, step)

    def hold(token, tokens):
        assert token, "a request was never met"
        rig.held[token] = tokens
        rig.check()
        return token

    def release(token):
        del rig.held[token]
        token.release()
        rig.turn()

    direct = hold(rig.take(), 1)
    heavy = hold(rig.get(rig.ask(2, slots=True)), 2)
    waiter = rig.ask(slots=True)
    loan = hold(rig.get(rig.ask(inside=heavy, slots=True)), 0)
    assert heavy.slots == (0, 1) and loan.slots == (0,)
    daemon = subprocess.Popen(["sleep", "60"], env=heavy.env, pass_fds=[heavy.guard()], stdout=-3, stderr=-3)
    cleanups.append(daemon.kill)
    rig.held[loan] = 2
    release(heavy)
    assert rig.get(waiter, 2) is None, "a token came back while a child had it"
    direct_loan = hold(rig.get(rig.ask(inside=direct)), 0)
    rig.held[direct_loan] = 1
    release(direct)
    release(direct_loan)
    last = hold(rig.get(waiter), 1)
    assert last.slots == (2,), "a slot was given twice"
    release(loan)
    del rig.held[last]
    last.abandon()
    rig.turn()
    rig.turn()
    rig.assert_whole()
    return rig.killed


def a_grant_is_unread_when_the_keeper_dies(step):
    rig = KilledRig(1, 0)
    stopped = rig.ask()
    rig.turn()
    os.kill(rig.pid, signal.SIGKILL)
    os.waitpid(rig.pid, 0)
    rig.start()
    assert rig.get(rig.ask(client=rig.client)), "a stopped waiter held up the pool"
    assert stopped.poll() is None, "a grant was given twice"
    return False


def a_shell_opens_its_ticket_after_the_keeper_has_died(step):
    rig = KilledRig(1, 0)
    rig.turn(b"s")
    path = f"{rig.folder.path}/{os.read(standby.STOCK, 24).decode()}"
    os.kill(rig.pid, signal.SIGKILL)
    os.waitpid(rig.pid, 0)
    shell = subprocess.Popen(["sh", "-c", 'read -r answer <"$0"', path], stdout=-3, stderr=-3)
    cleanups.append(shell.kill)
    rig.start()
    rig.turn()
    with contextlib.suppress(subprocess.TimeoutExpired):
        shell.wait(float(os.environ.get("RIG_PATIENCE", 60)))
    assert shell.returncode is not None, "the shell is stuck in opening its ticket"
    return False


def a_lender_is_releasing_when_the_keeper_dies(step):
    rig = KilledRig(1, 0)
    parent = rig.take()
    loan = rig.get(rig.ask(inside=parent))

    def replace_keeper():
        os.kill(rig.pid, signal.SIGKILL)
        os.waitpid(rig.pid, 0)
        rig.pid = 0
        rig.turn()

    more = Steps([(step, replace_keeper)]).run(parent.release)
    assert loan and rig.get(rig.ask(), 3) is None, "a token came back while a child had it"
    return more


def a_job_closes_its_ticket_and_then_sends_its_pid(step):
    rig = Rig(1)
    job = rig.get(rig.ask())
    name = job.id
    job._hold.drop_ticket()
    rig.keeper._sweep.due = float("inf")
    rig.keeper._holds.known[name].ticket.on_close()
    rig.other.connection.send("pid", name, f"pid={os.getpid()}")
    rig.keeper._sweep.complete()
    assert rig.get(rig.ask(), 2) is None, "a running job lost its token"
    return False


def a_daemon_has_the_ticket_of_an_earlier_job(step):
    rig = Rig(1)
    earlier = rig.take()
    daemon = os.dup(earlier.guard())
    earlier.release()
    later = rig.take()
    later.guard()
    later.abandon()
    rig.assert_whole()
    os.close(daemon)
    return False


def a_script_comes_during_a_recount(step):
    rig = Rig(1)

    def come():
        scripts.Link.make(rig.folder.path, os.getppid()).connect(f"{rig.folder.path}/pipe")
        taken.append(bool(pipe.drain(standby.PIPE)))

    taken = []
    more = Steps([(step, come)], calls=True).run(rig.keeper._recount.complete)
    assert rig.folder.state.minted == 1, "a script's token was written off"
    return more


SCENARIOS = {
    "a release races a loan": lambda step: a_release_races_a_loan(step, False),
    "a loan races a release": lambda step: a_release_races_a_loan(step, True),
    **{
        scenario.__name__.replace("_", " "): scenario
        for scenario in (
            a_take_races_a_waiter,
            a_higher_priority_asks_and_then_releases,
            a_pause_races_the_gate,
            an_exit_is_never_taken_for_a_kill,
            a_descriptor_is_used_again,
            a_grant_is_read_while_it_is_taken_back,
            a_client_joins_while_the_pool_retires,
            a_recount_races_a_client,
            a_recount_comes_at_each_step_of_a_client,
            a_script_comes_during_a_recount,
            a_client_is_killed,
            a_lender_is_releasing_when_the_keeper_dies,
            a_shell_opens_its_ticket_after_the_keeper_has_died,
            a_grant_is_unread_when_the_keeper_dies,
            a_job_closes_its_ticket_and_then_sends_its_pid,
            a_daemon_has_the_ticket_of_an_earlier_job,
            the_keeper_is_killed,
        )
    },
}

if __name__ == "__main__" and sys.argv[1:]:
    for step in itertools.count(1):
        if not (pid := os.fork()):
            try:
                status = 0 if SCENARIOS[sys.argv[1]](step) else 3
            except BaseException:
                sys.excepthook(*sys.exc_info())
                status = 1
            for cleanup in cleanups:
                cleanup()
            os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if status:
            print(step)
            sys.exit(status != 3)
elif __name__ == "__main__":
    print("\n".join(SCENARIOS))
