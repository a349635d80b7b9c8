"""A rule file as an OpenAI-compatible endpoint, and the traffic that it records."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import pyarrow as pa

from unsettled.api.store import sql
from unsettled.api.workspace import CATALOGS, open_store
from unsettled.config import Config
from unsettled.early_exit.certification import rule_file
from unsettled.early_exit.collection.preflight import check_template
from unsettled.early_exit.live import server, traffic
from unsettled.early_exit.live.app import build_app
from unsettled.early_exit.live.journal import Journal
from unsettled.early_exit.live.policy import Policy
from unsettled.early_exit.live.service import Service
from unsettled.engines.caller import Caller, CallFailed, open_caller
from unsettled.engines.interface import Request
from unsettled.engines.ledger import Tag
from unsettled.errors import InputError
from unsettled.store import database
from unsettled.store.store import Store

log = logging.getLogger(__name__)

_RECORDED = """
SELECT model, split, count(*) AS trajectories, count(*) FILTER (reference <> '') AS answered,
       sum(tokens)::BIGINT AS tokens
FROM trajectories GROUP BY model, split ORDER BY list_position(['train', 'dev', 'test'], split)
"""


def serve(config: Config, path: str | Path) -> None:
    """Serve the rule file until SIGINT or SIGTERM."""

    async def until_told() -> None:
        told = asyncio.Event()
        async with serving(config, path):
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, told.set)
            await told.wait()
            log.info("Finishing the open requests, for %d s at most.", config.serve.drain_s)

    asyncio.run(until_told())


@asynccontextmanager
async def serving(config: Config, path: str | Path) -> AsyncIterator[str]:
    """Serve the rule file on the running event loop. Gives the base URL for an OpenAI client."""
    settings, splits = config.serve, config.collect.splits
    key = server.read_key(settings)
    file = rule_file.read(Path(path).expanduser())
    policy = Policy.of(file, config.models.values(), config.rules.plugins, settings)
    policy.check(config.engine)
    store = Store.open(config.storage.root, settings.experiment)
    async with AsyncExitStack() as exits:
        listener = exits.enter_context(server.bind(settings))
        store.create()
        caller = await exits.enter_async_context(open_caller(config.engine, [policy.model], store))
        await asyncio.gather(_try_engine(caller), asyncio.to_thread(policy.warm_up))
        prefix = traffic.claim(store, policy, splits) if settings.records else ""
        if settings.records:
            exits.callback(_publish, store)
        journal = Journal(store, policy, prefix)
        exits.push_async_callback(journal.close)
        service = Service(policy, caller, journal, settings, splits, config.grading.timeout_s)
        exits.push_async_callback(service.close)
        url = await exits.enter_async_context(
            server.listening(build_app(service, key), listener, settings.drain_s)
        )
        log.log(
            logging.INFO if policy.certificate else logging.WARNING, "%s: %s", policy.rule.id, policy.standing
        )
        if settings.records:
            log.info("Full runs are recorded, %s their text, in experiment %s.",
                     "with" if settings.keep_text else "without", settings.experiment)  # fmt: skip
        log.info("Serving %s%s at %s", policy.model.id, " in shadow mode" if settings.shadow else "", url)
        yield url


def gather(config: Config) -> pa.Table:
    """Bring the experiment's traces up to date with what its servers have recorded. Returns their counts."""
    _publish(open_store(config))
    return sql(config, _RECORDED)


def _publish(store: Store) -> None:
    traffic.gather(store)
    database.export(store, *CATALOGS)


async def _try_engine(caller: Caller) -> None:
    """One token shows that the engine is there, has this model, and gives raw log-probabilities."""
    check_template(caller.tokenizer, "Hello")
    prompt = caller.tokenizer.chat([{"role": "user", "content": "Hello"}])
    try:
        await caller.call(Request(prompt, 1, logprobs=True), Tag("serve", "start", "check"))
    except CallFailed as error:
        raise InputError(f"the engine does not answer: {error}") from error
