"""The order in which waiting work is graded, on a made-up clock."""

from itertools import count
from types import SimpleNamespace

from grader.service.scheduler import SLOW_LANES, Job, Queue

READY = {"sums"}
NUMBERS = count()


def add(queue, student, now=0, *, is_urgent=True):
    attempt = SimpleNamespace(student=student, identity=next(NUMBERS), checksum="")
    job = Job("sums", attempt, is_urgent, now)
    queue.add(job)
    return job


def test_students_take_turns_and_regrades_come_last():
    queue = Queue(cores=1)
    add(queue, "regraded", is_urgent=False)
    for student in "aaabc":
        add(queue, student)
    order = []
    while job := queue.start_next(READY, len(order)):
        order.append(job.attempt.student)
        queue.finish(job, len(order))
    assert order == [*"abcaa", "regraded"]


def test_a_job_that_overruns_frees_its_core_but_not_for_the_same_student():
    queue = Queue(cores=1)
    loop, _, other = add(queue, "a"), add(queue, "a"), add(queue, "b")
    assert [queue.start_next(READY, now) for now in (0, 0.1, 1, 9)] == [loop, None, other, None]


def test_any_number_of_loops_leaves_a_lane_open():
    queue = Queue(cores=1)
    for student in range(20):
        add(queue, student)
    for now in range(100):
        queue.stop_next(READY, now)
        queue.start_next(READY, now)
    honest = add(queue, "honest", 100)
    stopped = queue.stop_next(READY, 100)
    assert queue.start_next(READY, 100) is honest
    queue.finish(honest, 101)
    assert queue.start_next(READY, 101) is None
    assert len(queue.running) == SLOW_LANES and queue.state(stopped.attempt) == "queued"
    queue.finish(queue.running[0], 102)
    assert queue.start_next(READY, 102).was_stopped


def test_a_job_that_is_asked_for_again_while_it_runs_is_run_once_more():
    queue = Queue(cores=1)
    job = add(queue, "a")
    queue.start_next(READY, 0)
    queue.add(Job("sums", job.attempt, False, 0))
    queue.finish(job, 1)
    assert queue.start_next(READY, 1) is job
    queue.finish(job, 2)
    assert queue.state(job.attempt) == "done"


def test_an_upload_need_not_wait_for_a_burst_of_loops_nor_the_oldest_for_newer_ones():
    queue = Queue(cores=1)
    for arrival, student in enumerate([*"abcdefgh", "honest"]):
        add(queue, student, arrival)
    order = [queue.start_next(READY, now).attempt.student for now in range(10, 15)]
    assert order == ["a", "honest", "b", "h", "c"]
