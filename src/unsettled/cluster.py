"""Ray: a private local instance or the user's cluster, started only when there is work for it."""

import logging
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any, Self, TypeVar
from unittest.mock import patch

from unsettled.errors import InputError
from unsettled.settings import RaySettings
from unsettled.store.store import FORMAT_FILE, Store

log = logging.getLogger(__name__)
Result = TypeVar("Result")

LOCAL_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, keeps Ray on loopback on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_worker_niceness": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
}
TASKS_IN_FLIGHT = 1024  # enough to make an autoscaler add nodes, few enough to bound the driver's memory


class Cluster:
    """A context manager. Stages that share one share its Ray; leaving it ends whatever it started."""

    def __init__(self, settings: RaySettings, store: Store) -> None:
        self.settings, self.store = settings, store
        self._exits = ExitStack()
        self._started = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        started, self._started = self._started, False
        self._exits.close()
        if started and error and _is_loss(error):
            raise InputError(
                "Ray lost a worker or a node and could not make up for it. What is stored is kept, and a "
                f"rerun does the rest. Ray says: {error}"
            ) from error

    def start(self) -> None:
        """Connect, unless that is done. A Ray that the caller initialised is used and left running."""
        if self._started:
            return
        # Or `uv run` would build a second environment for the workers.
        os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
        import ray

        self.store.create()
        if ray.is_initialized() or self.settings.address:
            if not ray.is_initialized():
                self._join()
            self._check_storage()
        else:
            self._exits.enter_context(_local_ray(self.settings))
        self._started = True

    def map(self, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
        """`function(*call)` for each call, as Ray tasks, in order of completion. Lost tasks run again."""
        calls = iter(calls)
        if (first := next(calls, None)) is None:
            return
        self.start()
        import ray

        task: Any = ray.remote(function)
        running = [task.remote(*first)]
        while running:
            running += [task.remote(*call) for call in islice(calls, TASKS_IN_FLIGHT - len(running))]
            (finished,), running = ray.wait(running)
            with user_errors():
                result = ray.get(finished)
            yield result

    def share(self, value: object) -> Any:
        """An argument for `map` that is sent once, however many calls hold it."""
        self.start()
        import ray

        return ray.put(value)

    def _join(self) -> None:
        import ray

        try:
            ray.init(
                self.settings.address,
                runtime_env=self.settings.runtime_env or None,
                logging_level=logging.ERROR,
            )
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise InputError(f"cannot join Ray at ray.address={self.settings.address}: {error}") from error
        self._exits.callback(ray.shutdown)

    def _check_storage(self) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        # A new file, because a node may have a store of its own at the same path.
        files, name = self.store.files, f".{secrets.token_hex(16)}.tmp"
        files.put(name, b"")
        look: Any = ray.remote(num_cpus=0)(require_visible)
        nodes = [NodeAffinitySchedulingStrategy(n["NodeID"], soft=True) for n in ray.nodes() if n["Alive"]]
        try:
            with user_errors():
                ray.get([look.options(scheduling_strategy=node).remote(self.store, name) for node in nodes])
        finally:
            files.remove(name)


@contextmanager
def user_errors() -> Iterator[None]:
    """Let an InputError raised in a task or actor reach the user as itself, without Ray's traceback."""
    from ray.exceptions import RayTaskError

    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise


def _is_loss(error: BaseException) -> bool:
    from ray.exceptions import RayError, RayTaskError

    return isinstance(error, RayError) and not isinstance(error, RayTaskError)


def require_visible(store: Store, name: str = FORMAT_FILE) -> None:
    """On a worker: refuse a store in which it cannot read this file."""
    import ray

    try:
        if store.files.get(name) is not None:
            return
        reason = ""
    except InputError as error:
        reason = f" ({error})"
    raise InputError(
        f"storage.root={store.files.root} is not visible from the Ray node at "
        f"{ray.util.get_node_ip_address()}{reason}. Give a path that every node shares, or an s3:// URI."
    )


@contextmanager
def _local_ray(settings: RaySettings) -> Iterator[None]:
    import ray
    from ray._private import node, ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    log.info("Starting a local Ray")
    # A token in the environment keeps Ray from writing one into the user's home folder.
    environment = LOCAL_ENVIRONMENT | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    tokens = AuthenticationTokenLoader.instance()
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, environment))
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))  # read at import
        # Even with the dashboard and statistics off, Ray's API server asks the clouds' metadata addresses.
        # Nothing here needs it, and Ray has no switch for it.
        stack.enter_context(patch.object(node.Node, "start_api_server"))
        tokens.reset_cache()
        stack.callback(tokens.reset_cache)
        stack.callback(ray.shutdown, wait_for_processes=True)
        ray.init(
            "local",
            num_cpus=settings.num_cpus,
            runtime_env=settings.runtime_env or None,
            include_dashboard=False,
            logging_level=logging.ERROR,
        )
        yield
