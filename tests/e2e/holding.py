"""Watches a hold from outside, through /proc, and catches plumber in the middle of one."""

import ctypes
import os
import select
import signal
import time

import harness

LIBC = ctypes.CDLL(None)
PTRACE_SINGLESTEP, PTRACE_DETACH, PTRACE_GETSIGINFO, PTRACE_SEIZE = 9, 17, 0x4202, 0x4206
INT3 = (signal.SIGTRAP, 0x80)


def thread_fields(pid):
    """The status of each thread that lives long enough to be read."""
    for tid in os.listdir(f"/proc/{pid}/task"):
        try:
            yield harness.proc_fields(pid, f"task/{tid}/status")
        except (FileNotFoundError, ProcessLookupError):
            continue


def states(pid):
    """The state letters of the threads: S sleeps, T is stopped, t is held by a tracer."""
    return {fields["State"][0] for fields in thread_fields(pid)}


def tracer(pid):
    return int(harness.proc_fields(pid)["TracerPid"])


def is_released(pid):
    return all(fields["TracerPid"] == "0" and fields["State"][0] not in "tT"
               for fields in thread_fields(pid))


def is_held(pid):
    try:
        return states(pid) == {"t"}
    except (FileNotFoundError, ProcessLookupError):
        return False


def await_sleep(pid):
    harness.wait_until(lambda: states(pid) == {"S"}, "every thread sleeps")


def context_switches(pid):
    """It stays the same for as long as nothing wakes or stops a sleeping process."""
    await_sleep(pid)
    time.sleep(0.005)  # a thread shows as asleep just before it is switched out
    return sum(int(fields["voluntary_ctxt_switches"]) for fields in thread_fields(pid))


def signal_thread(pid, tid, number):
    assert LIBC.tgkill(pid, tid, number) == 0


def is_silent(target):
    """Whether the last command is still unanswered."""
    return not select.select([target.process.stdout], [], [], 0.05)[0]


def await_hold(pid, plumber):
    """Spins until the process is traced, and returns by whom: 0 if plumber ended first."""
    while not (helper := tracer(pid)) and plumber.poll() is None:
        os.sched_yield()
    return helper


def ptrace(request, pid, data=0):
    assert LIBC.ptrace(request, pid, None, ctypes.c_void_p(data)) == 0


def await_stop(pid):
    """Returns the signal and the code of a tracee's next stop."""
    assert os.WIFSTOPPED(status := os.waitpid(pid, 0)[1]), status
    info = (ctypes.c_int * 32)()
    ptrace(PTRACE_GETSIGINFO, pid, ctypes.addressof(info))
    return info[0], info[2]


def steps(target):
    """Runs a command from one int3 to the next, and yields at each instruction between them.

    The target is then stopped as by SIGSTOP, and has no tracer.
    """
    pid = target.pid
    ptrace(PTRACE_SEIZE, pid)
    target.tell("step")
    assert await_stop(pid) == INT3
    while True:
        ptrace(PTRACE_SINGLESTEP, pid)
        if (stop := await_stop(pid)) == INT3:
            return
        if stop[0] != signal.SIGTRAP or stop[1] > 0xff:
            continue  # it has only reported that it was stopped
        os.kill(pid, signal.SIGSTOP)
        ptrace(PTRACE_DETACH, pid)
        harness.wait_until(lambda: states(pid) == {"T"}, "it has stopped")
        yield
        ptrace(PTRACE_SEIZE, pid)
        await_stop(pid)


def drain(terminal):
    """All that is waiting at the master side of a pseudo-terminal."""
    output = b""
    while select.select([terminal], [], [], 0.05)[0]:
        output += os.read(terminal, 65536)
    return output


class HoldCase(harness.TestCase):
    def freeze_mid_hold(self, target, *options, stop=signal.SIGSTOP, **popen_options):
        """Starts a scan, and stops plumber while its helper holds the target.

        Returns plumber's process and the helper's pid. The target needs ballast.
        """
        for _ in range(50):
            # Its own process group, whose parent is outside it, so that SIGTSTP is not ignored.
            plumber = harness.spawn_plumber(*target.source, *options, preexec_fn=os.setpgrp,
                                            **popen_options)
            self.addCleanup(self.end, plumber)
            if helper := await_hold(target.pid, plumber):
                plumber.send_signal(stop)
                time.sleep(0.02)  # for a release that was already on its way
                if states(target.pid) == {"t"} and states(plumber.pid) == {"T"}:
                    return plumber, helper
            self.thaw(plumber)
        self.fail("plumber was never caught holding the target")

    def thaw(self, plumber):
        plumber.send_signal(signal.SIGCONT)
        return harness.finish(plumber)

    def end(self, plumber):
        with plumber:
            if plumber.returncode is None:
                os.killpg(plumber.pid, signal.SIGKILL)

    def assert_runs_on(self, target):
        harness.wait_until(lambda: is_released(target.pid), "the target is released")
        target.send("check")
