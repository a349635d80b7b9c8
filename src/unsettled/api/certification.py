"""From replayed rules to a rule file."""

import re
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from unsettled.api.early_exit import protocol
from unsettled.api.workspace import working
from unsettled.config import Config
from unsettled.early_exit.certification import certify as certifying
from unsettled.early_exit.certification.rule_file import Certificate, describe
from unsettled.early_exit.protocol import Protocol
from unsettled.early_exit.rules.rule import Rule
from unsettled.early_exit.tables import CERTIFICATES
from unsettled.errors import InputError
from unsettled.store.files import Files
from unsettled.store.identity import digest


def certify(config: Config) -> pa.Table:
    """For each development model, the most saving rule that passes. Returns its rows of `certificates`."""
    planned, asked, rows = protocol(config), config.certify, []
    with working(config) as cluster:
        for found in certifying.certify(cluster, planned, asked):
            row = asdict(asked) | vars(found) | {"certified_at": datetime.now(UTC).replace(tzinfo=None)}
            if found.rule and found.certificate:
                path = _write(config, planned, found.rule, found.model, found.certificate)
                row |= asdict(found.certificate) | {"rule_id": found.rule.id, "rule_file": path}
            rows.append(row)
        cluster.store.append(CERTIFICATES, findings := CERTIFICATES.from_rows(rows))
    return findings


def export_rule(config: Config, rule_id: str) -> pa.Table:
    """Write any rule of the grid as a rule file with no certificate, one for each model with traces."""
    planned = protocol(config)
    rule = next((rule for rule in planned.rules if rule.id == rule_id.strip()), None)
    if rule is None:
        raise InputError(
            f"the grid has no rule {rule_id}. Copy its id from the `rules` view, and give the sweep's rules=."
        )
    models = sorted({e.place.model for e in planned.development + planned.held_out if e.trajectories})
    paths = [_write(config, planned, rule, model, None) for model in models]
    return pa.table({"model": models, "rule_id": [rule.id] * len(models), "rule_file": paths})


def _write(config: Config, planned: Protocol, rule: Rule, model: str, certificate: Certificate | None) -> str:
    """The name depends on the content, so that a file that is being served is never replaced."""
    content = describe(planned, rule, model, certificate).encode()
    stem = re.sub(r"[^\w.-]", "_", Path(model).name)
    name = f"{stem}-{digest(content.decode())[:8]}.json"
    files = planned.store.files
    if config.certify.folder:
        files = Files(str(config.certify.folder.expanduser().resolve()))
    else:
        name = f"experiments/{config.experiment.name}/rules/{name}"
    files.put(name, content)
    return f"{files.root.rstrip('/')}/{name}"
