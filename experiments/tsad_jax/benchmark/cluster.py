"""Running jobs on the workers of a Dask scheduler. Data and results travel over its connections."""

import itertools
import warnings
from collections.abc import Iterable, Iterator

from tsad_common.errors import InputError
from tsad_jax.benchmark.datasets import Series
from tsad_jax.benchmark.jobs import Job, Outcome, failure, run_jobs
from tsad_jax.defaults import Batching
from tsad_jax.runtime.fitting import chosen

_SECONDS_TO_CONNECT = 20


def run_on_cluster(
    address: str,
    tasks: Iterable[tuple[Series, list[Job]]],
    batching: Batching,
    memory: float | None,
) -> Iterator[Outcome]:
    """The outcomes of all `tasks`, as they come. Dask runs those of a lost worker again."""
    try:
        import distributed
    except ImportError as error:
        raise InputError('--scheduler needs the extra Dask: pip install ".[dask]"') from error
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise InputError(f"There is no Dask scheduler at {address}: {error}") from error
    with client:
        client.wait_for_workers(1)
        # Seeds that would be looped anyway go out one by one, so that a lost worker loses little.
        if client.submit(chosen, batching, pure=False).result() == "loop":
            tasks = ((series, [job]) for series, jobs in tasks for job in jobs)
        waiting, running = iter(tasks), distributed.as_completed()
        sent: dict[distributed.Future, list[Job]] = {}

        def send_more() -> None:
            room = 2 * sum(client.nthreads().values()) + 1 - len(sent)
            for series, jobs in itertools.islice(waiting, max(room, 0)):
                # As an argument, the data stays with the scheduler and outlives any worker.
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    future = client.submit(_run, series, jobs, batching, memory, pure=False)
                sent[future] = jobs
                running.add(future)

        send_more()
        for future in running:
            jobs = sent.pop(future)
            try:
                outcomes = future.result()
            except Exception as error:  # such as a job that killed one worker after another
                outcomes = [failure(job, error) for job in jobs]
            yield from outcomes
            if client.status != "running":
                raise InputError("The scheduler has gone. Run the command again to resume.")
            send_more()


def _run(
    series: Series, jobs: list[Job], batching: Batching, memory: float | None
) -> list[Outcome]:
    return list(run_jobs(series, jobs, batching, None, memory))
